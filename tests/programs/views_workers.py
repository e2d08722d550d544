"""Six forked workers. Each keeps its leak in a local list, and the fourth, which is the smallest, crashes."""

import ctypes
import json
import os
import resource


def work(number):
    kept, ballast = [], bytearray((4 if number == 3 else 16) << 20)
    for step in range(100):
        scratch = bytearray(1 << 20)
        kept.append(bytearray((1 << 18) if number == 1 else 0))  # leak
        if number == 3 and step == 50:
            # A crash loses what is not written yet.
            ctypes.PyDLL(None).leakline_flush()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            ctypes.string_at(8)
        del scratch
    return len(ballast)


pids = []
for number in range(6):
    pids.append(os.fork())
    if pids[-1] == 0:
        work(number)
        os._exit(0)
for pid in pids:
    os.waitpid(pid, 0)
print(json.dumps(pids))
