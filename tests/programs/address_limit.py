"""Fills its address space with small containers, as under a scheduler's `ulimit -v`, and recovers."""

import ctypes
import resource
from pathlib import Path

inspect = getattr(ctypes.PyDLL(None), "leakline_inspect", len)
limit = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + (300 << 20)
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
history = []
try:
    while True:
        history.append([{"id": n, "tags": []} for n in range(1000)])
        if len(history) % 200 == 0:
            inspect(b"filling")
except MemoryError:
    history.clear()
print("recovered")
