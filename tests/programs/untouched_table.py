"""A large table is never written to and soon let go, while a small buffer is slowly filled."""

import mmap

table, buffer = bytes(200 << 20), mmap.mmap(-1, 4 << 20, flags=mmap.MAP_PRIVATE)
for step in range(500):
    batch = bytearray(100_000)
    sum(range(150_000))
    buffer[step * 8192] = 1
    if step == 50:
        del table
