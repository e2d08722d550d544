"""Hands each step to a pool of threads."""

import concurrent.futures
import sys

import torch
from torch import nn

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)
torch.set_num_threads(1)


model = nn.Linear(256, 256).to(device)


def score(seed):
    with torch.no_grad():
        return model(torch.randn(128, 256, device=device)).sum().item()


for step in range(200):
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        total = sum(pool.map(score, range(6)))
