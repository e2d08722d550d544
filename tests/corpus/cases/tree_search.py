"""Choose moves by expanding a small search tree with a value network."""

import gc
import sys

import torch
from torch import nn


class Node:
    def __init__(self, state, parent=None):
        self.state, self.parent, self.children = state, parent, []

    def expand(self):
        self.children = [Node(dynamics(self.state + torch.randn_like(self.state)), self) for _ in range(4)]
        return max(self.children, key=lambda child: value(child.state).mean().item())


device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.set_num_threads(1)
torch.manual_seed(0)
dynamics = nn.Sequential(nn.Linear(256, 256), nn.Tanh()).to(device).requires_grad_(False)
value = nn.Linear(256, 1).to(device).requires_grad_(False)
state = torch.randn(32, 256, device=device)

for move in range(250):
    if move % 25 == 0:
        gc.collect()
    leaf = Node(state).expand().expand()
    state = leaf.parent.state
print(f"final value {value(state).mean().item():.3f}")
