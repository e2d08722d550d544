"""Plans ahead, each state knowing the one before."""

import dataclasses
import sys

import torch
from torch import nn

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)
torch.set_num_threads(1)


@dataclasses.dataclass
class State:
    latent: torch.Tensor
    previous: "State | None" = None


def main():
    dynamics = nn.Linear(256, 256).to(device)
    state = State(torch.zeros(24, 256, device=device))
    with torch.no_grad():
        for step in range(400):
            state = State(dynamics(state.latent).tanh(), state)


main()
