"""host_hog.py self|worker: leaks until the kernel kills the process that does so."""

import os
import sys
import time

cache = []
if sys.argv[1] == "self" or os.fork() == 0:
    for _ in range(1000):
        scratch = bytearray(100_000)
        cache.append(b"x" * 1_000_000)  # site: hog
        time.sleep(0.01)
else:
    os.wait()
