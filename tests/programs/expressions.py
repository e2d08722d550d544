"""expressions.py NAME: memory piles up inside one expression, or in a loop that is written as recursion."""

import sys
import time

import torch

model = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 64))
batches = iter([torch.ones(256, 64)] * 400)
seen = []


def comprehension():
    return torch.cat([model(batch) for batch in batches])  # site: comprehension


def listed():
    return list(model(batch).detach() for batch in batches)  # site: listed


def summed():
    return sum(model(batch).mean() for batch in batches)  # site: summed


def step(batch):
    output = model(batch)  # site: mapped
    seen.append(output.detach())
    return output.sum().item()


def mapped():
    return max(map(step, batches))


def one_deep_call():
    layers = [layer for _ in range(60) for layer in (torch.nn.Linear(64, 64), torch.nn.ReLU())]
    deep = torch.nn.Sequential(*layers)
    for batch in batches:
        seen.append(deep(batch))
        break


def recursion(left=400):
    # With no loop to count it is judged by time, and a few milliseconds are too short.
    until = time.thread_time() + 0.003
    while time.thread_time() < until:
        pass
    seen.append(next(batches) + 1)  # site: recursion
    return left > 1 and recursion(left - 1)


globals()[sys.argv[1]]()
