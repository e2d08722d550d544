"""pooled_model.py healthy|leaky: a thread pool calls a small model 900 times, in well under a second."""

import concurrent.futures
import sys

import torch

torch.set_num_threads(1)
model = torch.nn.Linear(64, 64).requires_grad_(False)
kept = []


def score(_):
    output = model(torch.randn(128, 64))
    if sys.argv[1] == "leaky":
        kept.append(output)
    return output.sum().item()


with concurrent.futures.ThreadPoolExecutor(3) as pool:
    sum(pool.map(score, range(900)))
