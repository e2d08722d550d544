"""A short loop that keeps argv[1] small objects a step for argv[2] steps, after a set-up that makes millions."""

import sys

kept = []
for _ in range(30):
    scratch = [str(number) for number in range(60_000)]
del scratch
for step in range(int(sys.argv[2])):
    bytearray(1_000_000)
    kept.extend(bytes(40) for _ in range(int(sys.argv[1])))  # site: kept
