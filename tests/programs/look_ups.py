"""look_ups.py LIBCUDA NAME...: for each name, version and flags, prints the address that cuGetProcAddress gives, as
the name of the driver's function there, or as the shim's wrapper."""

import json
import sys
from ctypes import CDLL, byref, c_char_p, c_uint64, c_void_p

driver, libc = CDLL(sys.argv[1]), CDLL(None)
VERSIONS = [2000, 3000, 3010, 3020, 4000, 6050, 7000, *range(10000, 14000, 10)]


def describe(address):
    about = (c_char_p * 4)()
    assert libc.dladdr(address, about)
    return f"wrapper {address.value}" if b"libleakline" in about[0] else about[2].decode()


answers = {}
for name in sys.argv[2:]:
    for version in VERSIONS:
        for flags in range(3):
            new, old = c_void_p(), c_void_p()
            driver.cuGetProcAddress_v2(name.encode(), byref(new), version, c_uint64(flags), None)
            driver.cuGetProcAddress(name.encode(), byref(old), version, c_uint64(flags))
            assert new.value == old.value
            answers[f"{name} {version} {flags}"] = new.value and describe(new)
print(json.dumps(answers))
