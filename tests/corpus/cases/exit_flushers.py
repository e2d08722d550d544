"""Writes each shard at exit."""

import atexit
import sys

import torch
from torch import nn

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)
torch.set_num_threads(1)


def flush(rows):
    return rows.shape


model = nn.Linear(64, 512).to(device)
for shard in range(200):
    with torch.no_grad():
        rows = model(torch.randn(32, 64, device=device))
    atexit.register(flush, rows)
