"""Marks a heap of ten million objects."""

import gc

from marks import mark

gc.disable()
buffer = bytearray(1 << 20)  # site: buffer
crowd = [[] for _ in range(10_000_000)]
mark("crowded")
print(len(crowd))
