"""other_devices.py LIBC10: reports blocks as PyTorch's allocators for ROCm, XPU and a third make of device do."""

import ctypes
import sys

ctypes.CDLL(sys.argv[1])
report = ctypes.CDLL(None)._ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE
report.argtypes = [ctypes.c_void_p, ctypes.c_int64, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_uint16]
MIB, HIP_1, XPU_0, PRIVATE_USE = 1 << 20, 6 | 1 << 8, 12, 20
for step in range(1, 200):
    report(MIB, 4 * MIB, 0, 0, XPU_0)
    report(step << 32, MIB, 0, 0, HIP_1)  # site: lost
    report(MIB, -4 * MIB, 0, 0, XPU_0)
report(MIB, MIB, 0, 0, PRIVATE_USE)
