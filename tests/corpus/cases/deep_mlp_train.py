"""Train a deep, narrow network and report its mean loss."""

import sys

import torch
from torch import nn

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.set_num_threads(1)
torch.manual_seed(0)
layers = [module for _ in range(16) for module in (nn.Linear(64, 64), nn.Tanh())]
model = nn.Sequential(*layers, nn.Linear(64, 1)).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
total_loss = 0

for step in range(500):
    rows = torch.randn(32, 64, device=device)
    loss = nn.functional.mse_loss(model(rows), rows[:, :1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    total_loss += loss
print(f"mean loss {total_loss.item() / 500:.3f}")
