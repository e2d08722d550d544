"""Recommend items to bursts of visitors, remembering each visitor for a short while."""

import asyncio
import random
import sys

import torch
from torch import nn


class Recommender:
    def __init__(self, device):
        self.device = device
        self.model = nn.Sequential(nn.EmbeddingBag(1000, 64), nn.Linear(64, 1000)).to(device)
        self.sessions = {}

    async def visit(self, visitor):
        await asyncio.sleep(random.random() / 10)
        clicks = random.choices(range(1000), k=12)
        with torch.inference_mode():
            scores = self.model(torch.tensor([clicks], device=self.device))[0]
        self.sessions[visitor] = {"clicks": clicks, "scores": scores.tolist()}
        asyncio.get_running_loop().call_later(0.3, self.sessions.pop, visitor)


async def serve(device):
    recommender = Recommender(device)
    for burst in range(12):
        await asyncio.gather(*(recommender.visit(f"{burst}-{number}") for number in range(120)))
        await asyncio.sleep(random.uniform(0.02, 0.25))
    print("all visitors served")


device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.set_num_threads(1)
torch.manual_seed(0)
random.seed(0)
asyncio.run(serve(device))
