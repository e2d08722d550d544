"""Keeps the 50 hardest batches."""

import heapq
import sys

import torch
from torch import nn

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)
torch.set_num_threads(1)


model = nn.Linear(64, 256).to(device)
hardest = []
with torch.no_grad():
    for step in range(300):
        output = model(torch.randn(64, 64, device=device))
        heapq.heappush(hardest, ((step * 7919) % 1009, step, output))
        if len(hardest) > 50:
            heapq.heappop(hardest)
