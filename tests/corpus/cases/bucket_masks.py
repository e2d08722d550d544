"""Caches one mask for each of 40 lengths, met at random."""

import random
import sys

import torch
from torch import nn

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)
torch.set_num_threads(1)


masks = {}
model = nn.Linear(64, 64).to(device)
chance = random.Random(0)
for step in range(300):
    length = 100 + chance.randrange(40)
    if length not in masks:
        masks[length] = torch.ones(length, length, device=device).tril()
    (masks[length] @ model(torch.randn(length, 64, device=device))).sum().backward()
