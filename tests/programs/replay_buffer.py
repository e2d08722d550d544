"""A replay buffer of many small tensors, with a cap. It may lose a native block every step, or keep graphs or a log."""

import ctypes
import sys
from collections import deque

import torch

DEVICE, CAPACITY, LOST_BYTES = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
KEEPS = sys.argv[4:]
libc = ctypes.CDLL(None)
torch.set_num_threads(1)
model = torch.nn.Linear(1024, 256).to(DEVICE)
optimizer = torch.optim.RMSprop(model.parameters())
transitions = deque(maxlen=CAPACITY)
total, log = 0, []

for step in range(400):
    state = torch.randn(16, 1024, device=DEVICE)
    actions = [state[:, column].tanh() for column in range(4)]
    reward = state.sum(dim=1)
    transitions.append((state, actions, reward))
    optimizer.zero_grad()
    loss = model(state).sum()
    loss.backward()
    optimizer.step()
    if "graphs" in KEEPS:
        total = total + loss
    if "log" in KEEPS:
        log.append(f"{step:400}")
    if LOST_BYTES:
        libc.malloc(LOST_BYTES)  # site: lost
