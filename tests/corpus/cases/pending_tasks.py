"""Starts a watchdog for each request and never cancels it."""

import asyncio
import sys

import torch
from torch import nn

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)
torch.set_num_threads(1)


model = nn.Linear(64, 512).to(device)


async def watchdog(output):
    await asyncio.sleep(3600)
    return output


async def main():
    for request in range(200):
        with torch.no_grad():
            output = model(torch.randn(32, 64, device=device))
        asyncio.create_task(watchdog(output))
        await asyncio.sleep(0.002)


asyncio.run(main())
