"""Collects each epoch's outputs and starts afresh."""

import sys

import torch
from torch import nn

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)
torch.set_num_threads(1)


model = nn.Linear(64, 256).to(device)
for epoch in range(3):
    outputs = []
    for step in range(80):
        with torch.no_grad():
            outputs.append(model(torch.randn(64, 64, device=device)))
    print(epoch, torch.cat(outputs).shape)
