"""Draws batches for ever from a large loader."""

import itertools
import sys

import torch
from torch import nn

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)
torch.set_num_threads(1)


class Noise(torch.utils.data.Dataset):
    def __len__(self):
        return 100_000

    def __getitem__(self, index):
        return torch.randn(1024)


batches = itertools.cycle(torch.utils.data.DataLoader(Noise(), batch_size=16))
model = nn.Linear(1024, 4).to(device)
for step in range(200):
    batch = next(batches)
    model(batch.to(device)).sum().backward()
