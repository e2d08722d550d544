"""Registers a clean-up for every batch."""

import sys
import weakref

import torch
from torch import nn

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)
torch.set_num_threads(1)


class Batch:
    def __init__(self):
        self.pixels = torch.randn(16, 3, 32, 32, device=device)
        weakref.finalize(self, self.close)

    def close(self):
        self.pixels = None


model = nn.Conv2d(3, 4, 3).to(device)
for step in range(200):
    with torch.no_grad():
        model(Batch().pixels)
