"""A job whose every figure is known: a fixed block, a leak of 1 MiB a step and rank, and a passing 8 MiB."""

import ctypes
import json
import os
import sys

import torch

MIB = 1 << 20
kept = []


def step(rank):
    scratch = torch.empty(8 * MIB, dtype=torch.uint8, device="cuda")  # scratch
    kept.append(torch.empty(rank + 1, MIB // 4, device="cuda"))  # leak
    del scratch


weights = torch.empty(32 * MIB, dtype=torch.uint8, device="cuda")  # weights
for number in range(1, 61):
    step(int(os.environ.get("RANK", 0)))
    if number == 30:
        ctypes.PyDLL(None).leakline_mark(b"half")
truth = {
    "end": torch.cuda.memory_allocated(),
    "peak": torch.cuda.max_memory_allocated(),
    "reserved": torch.cuda.memory_reserved(),
    "allocated": torch.cuda.memory_stats()["allocated_bytes.all.allocated"],
    "allocations": torch.cuda.memory_stats()["allocation.all.allocated"],
    "lines": {text.split("# ")[-1].strip(): line for line, text in enumerate(open(sys.argv[0]), 1) if ")  # " in text},
}
print(json.dumps(truth))
