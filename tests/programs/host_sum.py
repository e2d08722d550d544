"""Holds known amounts of each kind of host memory, and prints the kernel's figures beside its mark."""

import json
import mmap

import torch
from marks import mark

MIB = 1 << 20
tensor = torch.ones(64 * MIB, dtype=torch.uint8)
text = b"x" * (48 * MIB)
shared = mmap.mmap(-1, 32 * MIB)
shared.write(memoryview(text)[: 32 * MIB])
mark("first")
mark("held")
status = dict(line.split(":") for line in open("/proc/self/status"))
print(json.dumps({name: int(status[name].split()[0]) * 1024 for name in ("VmRSS", "RssFile", "RssShmem")}))
