"""Serve embeddings to bursts of clients, answering a retried request from memory."""

import asyncio
import random
import sys

import torch
from torch import nn


class Server:
    def __init__(self, device):
        self.device = device
        self.model = nn.Sequential(nn.EmbeddingBag(1000, 128), nn.Linear(128, 768)).to(device)
        self.responses = {}

    async def embed(self, request_id, tokens):
        await asyncio.sleep(random.random() / 200)
        if request_id not in self.responses:
            with torch.inference_mode():
                vector = self.model(torch.tensor([tokens], device=self.device))[0]
            self.responses[request_id] = {"id": request_id, "embedding": vector.tolist()}
        return self.responses[request_id]


async def client(server, name):
    for number in range(15):
        await server.embed(f"{name}-{number}", random.choices(range(1000), k=20))


async def serve(device):
    server = Server(device)
    for burst in range(12):
        await asyncio.gather(*(client(server, f"{burst}-{user}") for user in range(8)))
        await asyncio.sleep(random.uniform(0.02, 0.25))
    print("all clients served")


device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.set_num_threads(1)
torch.manual_seed(0)
random.seed(0)
asyncio.run(serve(device))
