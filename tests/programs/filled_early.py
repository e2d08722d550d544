"""One line loses a native block every step, and fills a short list in the first steps only."""

import ctypes
import time

import leakline

libc = ctypes.CDLL(None)
state = []
for step in range(300):
    libc.malloc(1 << 20), state.append(bytearray(70_000)) if step < 8 else None  # site: both
    if step in (4, 10, 200):
        leakline.mark(f"step {step}")
    time.sleep(0.002)
