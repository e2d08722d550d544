"""Keeps a long graph whose saved tensors are gone, and then makes tensors at the addresses that they had."""

import gc

import torch
from marks import mark


class Job:
    def __init__(self):
        self.itself = self
        self.results = [torch.ones(1024) for _ in range(2000)]  # site: results


model = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(6)))
total = 0
for step in range(200):
    loss = model(torch.randn(4, 8)).sum()
    loss.backward()
    total += loss
    torch.cat([torch.ones(8) for _ in range(step % 20 + 1)])
gc.disable()
Job()
mark("held")
