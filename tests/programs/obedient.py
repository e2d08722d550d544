"""obedient.py [COUNT SIZE]: churns that many blocks a step and leaks, for as many steps as each line of input says."""

import os
import sys
import time

count, size = map(int, sys.argv[1:] or (200, 70_000))
kept = []
print(os.getpid(), flush=True)
for line in sys.stdin:
    for step in range(int(line)):
        for _ in range(count):
            scratch = bytes(size)
        kept.append(bytes(70_000))  # site: kept
        time.sleep(0.001)
    print(len(kept), flush=True)
