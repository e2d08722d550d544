"""Traces the model anew for every request."""

import sys

import torch
from torch import nn

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)
torch.set_num_threads(1)


model = nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 4)).to(device)
for request in range(120):
    sample = torch.randn(2, 16, device=device)
    traced = torch.jit.trace(model, sample, check_trace=False)
    traced(sample)
