"""Leaks under torch.profiler and the allocator's own history, and prints what each of them saw."""

import json

import torch

kept = []
torch.cuda.memory._record_memory_history(stacks="python")
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
    for _ in range(100):
        host = torch.empty(1 << 16)
        kept.append(torch.empty(1 << 16, device="cuda"))  # site: kept
(empty,) = (event for event in profile.key_averages() if event.key == "aten::empty")
history = [entry["size"] for entry in torch.cuda.memory._snapshot()["device_traces"][0] if entry["action"] == "alloc"]
print(json.dumps({"cpu": empty.cpu_memory_usage, "cuda": empty.device_memory_usage, "history": sum(history)}))
