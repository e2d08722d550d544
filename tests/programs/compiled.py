"""Marks and leaks around a compiled function, and prints how many graphs Dynamo made."""

import torch
from marks import mark

graphs, kept = [], []


@torch.compile(backend=lambda graph, _: (graphs.append(graph), graph.forward)[1], fullgraph=True)
def double(value):
    return value * 2


for step in range(100):
    source = torch.ones(1 << 16)
    kept.append(double(source))
    if step % 40 == 0:
        mark("between")
print(len(graphs))
