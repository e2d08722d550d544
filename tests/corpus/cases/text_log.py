"""Appends every prediction to an in-memory log."""

import io
import sys

import torch
from torch import nn

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)
torch.set_num_threads(1)


log = io.StringIO()
model = nn.Linear(16, 400).to(device)
for step in range(400):
    with torch.no_grad():
        scores = model(torch.randn(1, 16, device=device))
    log.write(" ".join(f"{score:+.6f}" for score in scores[0].tolist()) + "\n")
