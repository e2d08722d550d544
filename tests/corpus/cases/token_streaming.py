"""Stream replies token by token to readers who stop once they have enough."""

import itertools
import sys

import torch
from torch import nn


class Engine:
    def __init__(self, device):
        self.device = device
        self.encoder = nn.Linear(128, 512).to(device).requires_grad_(False)
        self.head = nn.Linear(512, 1000).to(device).requires_grad_(False)
        self.streams = {}

    def generate(self, request_id):
        memory = self.encoder(torch.randn(96, 128, device=self.device))
        state = memory[-1]
        for _ in range(64):
            state = (memory @ state).softmax(dim=0) @ memory
            yield self.head(state).argmax().item()
        del self.streams[request_id]

    def open(self, request_id):
        self.streams[request_id] = self.generate(request_id)
        return self.streams[request_id]


device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.set_num_threads(1)
torch.manual_seed(0)
engine = Engine(device)
tokens = 0

for request_id in range(240):
    stream = engine.open(request_id)
    reply = list(itertools.islice(stream, 24))
    tokens += len(reply)
print(f"{tokens} tokens sent")
