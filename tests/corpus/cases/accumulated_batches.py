"""Reach a large batch size by summing the losses of many small batches."""

import sys

import torch
from torch import nn

ACCUMULATE = 32

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.set_num_threads(1)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 100)).to(device)
optimizer = torch.optim.AdamW(model.parameters())
losses = []

for step in range(320):
    rows = torch.randn(128, 256, device=device)
    losses.append(nn.functional.cross_entropy(model(rows), torch.randint(100, (128,), device=device)))
    if len(losses) == ACCUMULATE:
        torch.stack(losses).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.clear()
print("training finished")
