"""Adds a parameter group whenever a new user is seen."""

import sys

import torch
from torch import nn

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)
torch.set_num_threads(1)


def train():
    model = nn.Linear(64, 64).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    for user in range(120):
        prompt = nn.Parameter(torch.zeros(64, 64, device=device))
        optimizer.add_param_group({"params": [prompt]})
        optimizer.zero_grad()
        model(prompt).sum().backward()
        optimizer.step()


train()
