"""Train a world model on rollouts sampled from recent experience."""

import random
import sys
from collections import deque

import torch
from torch import nn

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.set_num_threads(1)
torch.manual_seed(0)
random.seed(0)
model = nn.Sequential(nn.Linear(128, 512), nn.ELU(), nn.Linear(512, 128)).to(device)
optimizer = torch.optim.Adam(model.parameters())
experience = deque(maxlen=1000)

for step in range(300):
    experience.append(torch.randn(128, 128, device=device).cumsum(dim=0))
    rollout = random.choice(experience)
    loss = nn.functional.mse_loss(model(rollout[:-1]), rollout[1:])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final loss {loss.item():.3f}")
