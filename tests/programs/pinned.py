"""Pins batches of ever different sizes, so that the cache of page-locked blocks fills up slowly."""

import random

import torch

random.seed(0)
batches = [random.randint(1, 600) for _ in range(300)]
loader = torch.utils.data.DataLoader(
    batches, batch_size=None, collate_fn=lambda rows: torch.zeros(rows, 4096), pin_memory=True
)
for batch in loader:
    total = batch.to("cuda", non_blocking=True).sum()
