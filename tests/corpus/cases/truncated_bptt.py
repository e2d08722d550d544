"""Trains a recurrent cell on one long stream."""

import sys

import torch
from torch import nn

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)
torch.set_num_threads(1)


cell, head = nn.GRUCell(32, 128).to(device), nn.Linear(128, 1).to(device)
optimizer = torch.optim.SGD(head.parameters(), lr=0.01)
hidden = torch.zeros(64, 128, device=device)
for step in range(200):
    chunk = torch.randn(64, 32, device=device)
    hidden = cell(chunk, hidden)
    loss = head(hidden.detach()).pow(2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
