"""Keeps a CUDA graph a step, after putting pools through each stage of life. Prints what torch counts at each."""

import json

import torch
from marks import mark

MIB = 1 << 20
moments, graphs = {}, []


def scratch(mib):
    return torch.empty(mib * MIB, dtype=torch.uint8, device="cuda").zero_()  # site: scratch


def count(name, live_pools):
    """torch's snapshot still shows the id of a pool that has died, so the live ones are named here."""
    mark(name)
    segments = [segment for segment in torch.cuda.memory_snapshot() if segment["segment_pool_id"] in live_pools]
    idle = sum(segment["total_size"] - segment["allocated_size"] for segment in segments)
    moments[name] = {"allocated": torch.cuda.memory_allocated(), "reserved": torch.cuda.memory_reserved(), "idle": idle}


def stages():
    weight, stream = torch.ones(MIB, device="cuda", requires_grad=True), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        weight.square().sum().backward()
    first, second, weight.grad = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph(), None
    with torch.cuda.graph(first, stream=stream):
        (weight.repeat(8).square().sum()).backward()
    shared = first.pool()
    with torch.cuda.graph(second, pool=shared, stream=stream):
        output = scratch(90)[:MIB].clone()
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        scratch(24)
    scratch(50)
    count("captured", [shared, pool.id])
    torch.cuda.empty_cache()
    count("emptied", [shared, pool.id])
    del first, pool
    count("shared", [shared])
    second.reset()
    count("dead", [])
    del output


stages()
for _ in range(60):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        torch.empty(20 * MIB, dtype=torch.uint8, device="cuda").zero_()  # site: captured
    graph.replay()
    graphs.append(graph)
print(json.dumps(moments))
