"""warm_up.py LIBRARY: thirty passes through warm_up.cpp."""

import ctypes
import sys
import time

model = ctypes.CDLL(sys.argv[1])
for _ in range(30):
    image = bytearray(1_000_000)
    model.forward()  # site: forward
    output = bytearray(100_000)
    time.sleep(0.05)
