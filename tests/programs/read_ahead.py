"""Reads from an extension's iterator, which keeps all that it has read."""

import itertools
import time

import pooled

rows = itertools.islice(iter(pooled.read_next, None), 200)
for _step, _row in enumerate(rows):  # site: advances
    time.sleep(0.003)
