"""Leaks three ways at once, in an inner loop and in validation."""

import torch


def main():
    model = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(6)))
    total, joined, predictions = 0, torch.empty(0), []
    for epoch in range(12):
        for step in range(50):
            loss = model(torch.randn(4, 8)).sum()  # site: graph
            loss.backward()
            total += loss
            joined = torch.cat([joined, torch.ones(2048)])  # site: cat
        with torch.no_grad():
            predictions.append(model(torch.randn(50 * 1024, 8)))  # site: validation


main()
