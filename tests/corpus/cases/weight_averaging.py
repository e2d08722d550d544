"""Train a model and average its last few checkpoints."""

import copy
import sys

import torch
from torch import nn


def average(states):
    return {name: sum(state[name] for state in states) / len(states) for name in states[0]}


def main(device):
    model = nn.Sequential(nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 256, bias=False)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    checkpoints = []
    for step in range(400):
        rows = torch.randn(96, 256, device=device)
        loss = nn.functional.mse_loss(model(rows), rows.flip(1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 20 == 19:
            checkpoints.append(copy.deepcopy(model.state_dict()))
    model.load_state_dict(average(checkpoints[-3:]))
    print(f"final loss {loss.item():.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main(sys.argv[1] if len(sys.argv) > 1 else "cpu")
