"""Trains under torch.compile. The mistake: validating without no_grad, and keeping the losses."""

import os

import pace
import torch

MISTAKE = "MISTAKE" in os.environ


def main():
    torch.manual_seed(0)
    model = torch.compile(torch.nn.Sequential(torch.nn.Linear(64, 512), torch.nn.GELU(), torch.nn.Linear(512, 1)))
    optimizer = torch.optim.Adam(model.parameters())
    held_out, history = torch.randn(128, 64), []
    for _ in range(150):
        pace.step()
        batch = torch.randn(128, 64)
        optimizer.zero_grad()
        (model(batch) - batch[:, :1]).square().mean().backward()
        optimizer.step()
        error = (model(held_out) - held_out[:, :1]).square().mean()  # allocates
        history.append(error if MISTAKE else error.item())
    print("result", min(history))


main()
