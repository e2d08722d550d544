"""Flag windows of readings that are unlike the recent ones."""

import random
import sys

import torch
from torch import nn


class Ring:
    def __init__(self, capacity):
        self.capacity, self.items, self.position = capacity, [], 0

    def push(self, item):
        if len(self.items) < self.capacity:
            self.items.append(item)
        else:
            self.items[self.position] = item
        self.position = (self.position + 1) % self.capacity


device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.set_num_threads(1)
torch.manual_seed(0)
random.seed(0)
encoder = nn.Sequential(nn.Linear(64, 2048), nn.ReLU(), nn.Linear(2048, 256)).to(device).requires_grad_(False)
recent = Ring(220)
flagged = 0

for step in range(420):
    code = encoder(torch.randn(128, 64, device=device))
    recent.push(code)
    reference = torch.stack(random.choices(recent.items, k=8)).mean(dim=0)
    flagged += (code - reference).square().mean().item() > 0.06
print(f"{flagged} windows flagged")
