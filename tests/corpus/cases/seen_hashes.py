"""Skips documents that it has seen before."""

import sys

import torch
from torch import nn

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)
torch.set_num_threads(1)


def main():
    seen = set()
    model = nn.Linear(16, 16).to(device)
    for step in range(300):
        for row in range(200):
            seen.add(f"document-{step}-{row}-" + "x" * 60)
        with torch.no_grad():
            model(torch.randn(8, 16, device=device))


main()
