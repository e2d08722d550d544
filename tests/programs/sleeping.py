"""sleeping.py SLEEPER: keeps a cache of an eighth of the device, which sleeps and wakes on each step."""

import ctypes
import json
import sys

import torch
from marks import mark
from vllm.cache import allocate_kv_cache

MIB = 1 << 20
sleeper = ctypes.CDLL(sys.argv[1])
allocator = torch.cuda.memory.CUDAPluggableAllocator(sys.argv[1], "take", "give")
layer = torch.cuda.mem_get_info()[1] // 32 // (2 * MIB) * 2 * MIB
pool = torch.cuda.MemPool(allocator.allocator())
with torch.cuda.use_mem_pool(pool):
    cache = allocate_kv_cache(4, layer)
    small = torch.empty(MIB // 2, dtype=torch.uint8, device="cuda")
for step in range(40):
    torch.empty(1000, device="cuda")
    # Without work in each step, the mark in the last would be most of the loop.
    sum(range(1_000_000))
    sleeper.fall_asleep()
    if step == 39:
        mark("asleep")
    sleeper.wake_up()
mark("awake")
print(json.dumps({"pool": 4 * layer + 2 * MIB, "allocated": torch.cuda.memory_allocated()}))
del cache, small, pool
