"""A forked worker only reads its parent's list, and so copies it page by page."""

import os
import time

names = [str(number) * 12 for number in range(1_000_000)]
if os.fork() == 0:
    for start in range(0, len(names), 2500):
        batch = bytearray(100_000)
        letters = bytearray(sum(map(len, names[start : start + 2500])))
        time.sleep(0.02)
    print(os.getpid(), flush=True)
    os._exit(0)
os.wait()
