"""Rank a model's input features by the mean size of their gradients."""

import sys

import torch
from torch import nn


def saliency(model, rows):
    score = model(rows).sum()
    (gradient,) = torch.autograd.grad(score, rows, create_graph=True)
    return gradient.abs().mean(dim=0)


device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.set_num_threads(1)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(128, 768), nn.Tanh(), nn.Linear(768, 768), nn.Tanh(), nn.Linear(768, 1)).to(device)
importance = torch.zeros(128, device=device)

for step in range(200):
    rows = torch.randn(32, 128, device=device, requires_grad=True)
    importance = importance + saliency(model, rows)
print(f"most important feature: {importance.argmax().item()}")
