"""Asks an extension's thread for a block that it makes later, while backward() runs, and never frees."""

import time

import pooled
import torch

weight = torch.ones(8, requires_grad=True)
weight.register_hook(lambda _: time.sleep(0.006))
for _ in range(200):
    loss = weight.sum()
    pooled.prefetch(1 << 18)  # site: asks
    loss.backward()
    pooled.wait()
