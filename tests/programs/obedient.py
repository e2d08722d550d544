"""Allocates and leaks for as many steps as each line of input says, and answers each."""

import os
import sys
import time

kept = []
print(os.getpid(), flush=True)
for line in sys.stdin:
    for step in range(int(line)):
        for _ in range(200):
            scratch = bytes(70_000)
        kept.append(bytes(70_000))  # site: kept
        time.sleep(0.001)
    print(len(kept), flush=True)
