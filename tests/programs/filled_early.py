"""One line loses a native block every step, and fills a list in the first steps only."""

import ctypes
import time

import leakline

libc = ctypes.CDLL(None)
state = []
for step in range(300):
    libc.malloc(1 << 20), state.extend([bytearray(900) for _ in range(50)]) if step < 8 else None  # site: both
    if step in (4, 10, 200):
        leakline.mark(f"step {step}")
    time.sleep(0.002)
