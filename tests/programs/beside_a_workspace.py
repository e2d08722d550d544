"""One line makes a large workspace once, and a small block that is kept on every step."""

import torch

kept, workspace = [], []
for step in range(600):
    (kept if step else workspace).append(torch.ones(128 if step else 8 << 20))  # site: both
    torch.ones(1 << 18).sum()
