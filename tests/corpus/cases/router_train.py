"""Train a mixture-of-experts router, keeping recent debug messages in case it diverges."""

import logging
import logging.handlers
import sys

import torch
from torch import nn

log = logging.getLogger("router")
log.setLevel(logging.DEBUG)
log.addHandler(logging.handlers.MemoryHandler(capacity=20))

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.set_num_threads(1)
torch.manual_seed(0)
router = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 64)).to(device)
optimizer = torch.optim.AdamW(router.parameters())

for step in range(300):
    tokens = torch.randn(256, 256, device=device)
    gates = router(tokens).softmax(dim=1)
    log.debug("step %d: gates %s", step, gates.detach())
    imbalance = gates.mean(dim=0).square().sum()
    optimizer.zero_grad()
    imbalance.backward()
    optimizer.step()
print(f"final imbalance {imbalance.item():.4f}")
