"""Scores requests, tagging each with a context variable."""

import contextvars
import sys

import torch
from torch import nn

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)
torch.set_num_threads(1)


trail = contextvars.ContextVar("trail", default=())
model = nn.Linear(64, 256).to(device)


def handle(number):
    with torch.no_grad():
        scores = model(torch.randn(32, 64, device=device))
    trail.set((*trail.get(), (number, scores)))


for request in range(200):
    handle(request)
