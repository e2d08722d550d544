"""training.py DEVICE global|local|nowhere [STEPS]: a training loop that keeps 128 KiB of outputs a step."""

import sys

import torch

outputs = []


def main(device, keep, steps=150):
    model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 512)).to(device)
    kept, losses = [], []
    for step in range(int(steps)):  # site: loop
        batch = torch.randn(64, 32, device=device)
        output = model(batch)  # site: forward
        loss = output.square().mean()
        model.zero_grad()
        loss.backward()  # site: backward
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.01 * parameter.grad
        losses.append(loss.item())
        if keep == "global":
            outputs.append(output.detach())
        elif keep == "local":
            kept.append(output.detach())
    return model


trained = main(*sys.argv[1:])
