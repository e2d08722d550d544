"""Caches position encodings by length."""

import sys

import torch
from torch import nn

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)
torch.set_num_threads(1)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.tables = nn.Linear(128, 128), {}

    def forward(self, tokens, length):
        if length not in self.tables:
            self.tables[length] = torch.randn(64, 128, device=device)
        return self.layer(tokens + self.tables[length])


model = Encoder().to(device)
for step in range(200):
    model(torch.randn(64, 128, device=device), torch.tensor(64)).sum().backward()
