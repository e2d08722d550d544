"""Defines a small class in every step."""

import collections
import sys

import torch
from torch import nn

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)
torch.set_num_threads(1)


model = nn.Linear(64, 64).to(device)
for step in range(600):
    Result = collections.namedtuple("Result", "loss step")
    result = Result(model(torch.randn(32, 64, device=device)).sum().item(), step)
