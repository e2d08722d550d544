"""Maps memory through libc's syscall(), as UCX does, and never unmaps it."""

import ctypes
import mmap
import platform
import time

syscall = ctypes.CDLL(None).syscall
syscall.restype, syscall.argtypes = ctypes.c_void_p, [ctypes.c_long] * 7
SYS_MMAP, SIZE = {"x86_64": 9, "aarch64": 222}[platform.machine()], 1 << 19
ACCESS, KIND = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
for step in range(300):
    request, reply = bytearray(100_000), bytearray(120_000)
    region = syscall(SYS_MMAP, 0, SIZE, ACCESS, KIND, -1, 0)  # site: allocates
    ctypes.memset(region, 1, SIZE)
    time.sleep(0.01)
