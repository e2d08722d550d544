"""Trains from a seed, leaking as it goes, and prints a digest of the weights."""

import hashlib

import torch
from marks import mark

torch.manual_seed(7)
torch.set_num_threads(2)
layers = [torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.Dropout(), torch.nn.Flatten()]
model = torch.nn.Sequential(*layers, torch.nn.Linear(8 * 14 * 14, 10))
kept = []
for step in range(60):
    loss = torch.nn.functional.cross_entropy(model(torch.randn(8, 3, 16, 16)), torch.randint(10, (8,)))
    for parameter, gradient in zip(model.parameters(), torch.autograd.grad(loss, list(model.parameters()))):
        parameter.data -= 0.05 * gradient
    kept.append(torch.randn(50_000))
    if step == 30:
        mark("halfway")
print(hashlib.sha256(b"".join(value.numpy().tobytes() for value in model.state_dict().values())).hexdigest())
