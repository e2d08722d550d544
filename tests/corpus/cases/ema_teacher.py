"""Keeps a moving average of the weights."""

import sys

import torch
from torch import nn

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)
torch.set_num_threads(1)


model = nn.Sequential(nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10)).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
shadow = {name: value.detach().clone() for name, value in model.named_parameters()}
variance = torch.zeros(128, device=device)
for step in range(200):
    batch = torch.randn(96, 128, device=device)
    model(batch).pow(2).mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    probe = model[0](torch.randn(96, 128, device=device))
    variance = 0.99 * variance + 0.01 * probe.var(0)
