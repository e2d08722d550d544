"""A replay buffer of many small tensors, with a cap. It may leak as well: a native block every step, or its graphs."""

import ctypes
import sys
from collections import deque

import torch

DEVICE, CAPACITY, LOST_BYTES = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
KEEPS_GRAPHS = "graphs" in sys.argv
libc = ctypes.CDLL(None)
torch.set_num_threads(1)
model = torch.nn.Linear(1024, 256).to(DEVICE)
optimizer = torch.optim.RMSprop(model.parameters())
transitions = deque(maxlen=CAPACITY)
total = 0

for _ in range(400):
    state = torch.randn(16, 1024, device=DEVICE)
    actions = [state[:, column].tanh() for column in range(4)]
    reward = state.sum(dim=1)
    transitions.append((state, actions, reward))
    optimizer.zero_grad()
    loss = model(state).sum()
    loss.backward()
    optimizer.step()
    if KEEPS_GRAPHS:
        total = total + loss
    if LOST_BYTES:
        libc.malloc(LOST_BYTES)  # site: lost
