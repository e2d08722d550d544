"""Starts a prefetching thread for each shard and reads one batch."""

import queue
import sys
import threading

import torch
from torch import nn

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)
torch.set_num_threads(1)


def prefetch(box):
    while True:
        box.put(torch.randn(64, 256, device=device))


model = nn.Linear(256, 4).to(device)
for shard in range(100):
    box = queue.Queue(maxsize=1)
    threading.Thread(target=prefetch, args=(box,), daemon=True).start()
    model(box.get()).sum().backward()
