"""Prune a layer's smallest weights a little more on every step."""

import sys
from functools import partial

import torch
from torch import nn


def mask_gradient(gradient, mask):
    return gradient * mask


def prune(layer, threshold):
    with torch.no_grad():
        mask = (layer.weight.abs() > threshold).float()
        layer.weight.mul_(mask)
    layer.weight.register_hook(partial(mask_gradient, mask=mask))


device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.set_num_threads(1)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 512), nn.ReLU(), nn.Linear(512, 10)).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

for step in range(200):
    prune(model[0], threshold=step * 2e-4)
    rows = torch.randn(256, 128, device=device)
    loss = nn.functional.cross_entropy(model(rows), torch.randint(10, (256,), device=device))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final loss {loss.item():.3f}")
