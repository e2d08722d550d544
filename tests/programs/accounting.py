"""accounting.py [VISIBLE]: marks moments on every device, and prints what torch itself counts at each."""

import ctypes
import json
import os
import sys

import torch
from marks import mark

MIB = 1 << 20
moments = {}


def count(name):
    ledger = os.path.join(os.environ.get("SIMGPU_DIR", ""), f"{os.getpid()}.ledger")
    moments[name] = {
        "devices": [
            {
                "allocated": torch.cuda.memory_allocated(device),
                "reserved": torch.cuda.memory_reserved(device),
                # torch 2.4 does not give it.
                "uuid": str(getattr(torch.cuda.get_device_properties(device), "uuid", "")),
            }
            for device in devices
        ],
        "ledger_lines": len(open(ledger).readlines()) if os.path.exists(ledger) else None,
    }


def settle(name):
    for device in devices:
        torch.cuda.synchronize(device)
    mark(name)
    count(name)


if len(sys.argv) > 1:
    os.environ["CUDA_VISIBLE_DEVICES"] = sys.argv[1]
devices = range(min(2, torch.cuda.device_count()))
kept, passing = [], []
for device in devices:
    with torch.cuda.device(device):
        for size in (1, 700, 300_001, 3 * MIB + 5, (30 + 14 * device) * MIB):
            kept.append(torch.empty(size, dtype=torch.uint8, device="cuda"))  # site: kept
            passing.append(torch.empty(2 * size, dtype=torch.uint8, device="cuda"))
        square = torch.ones(256, 256, device="cuda")
        kept.append(square @ square)
        torch.nn.functional.conv2d(torch.ones(2, 8, 32, 32, device="cuda"), torch.ones(8, 8, 3, 3, device="cuda"))
        address, size = ctypes.c_uint64(), ctypes.c_size_t((6 + 4 * device) * MIB)
        assert ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(ctypes.byref(address), size) == 0  # site: direct
settle("full")
passing.clear()
settle("cached")
torch.cuda.empty_cache()
settle("emptied")
pinned = torch.empty(4 * MIB, dtype=torch.uint8, pin_memory=True)  # site: pinned
last = torch.empty(50 * MIB, dtype=torch.uint8, device="cuda")
torch.cuda.synchronize()
count("end")
print(json.dumps(moments))
