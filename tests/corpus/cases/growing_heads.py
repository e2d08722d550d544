"""Adds its output layer inside forward."""

import sys

import torch
from torch import nn

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)
torch.set_num_threads(1)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.heads = nn.Linear(128, 128), nn.ModuleList()

    def forward(self, tokens):
        self.heads.append(nn.Linear(128, 64, device=device))
        return self.heads[-1](self.body(tokens))


model = Tagger().to(device)
with torch.no_grad():
    for step in range(200):
        model(torch.randn(8, 128, device=device))
