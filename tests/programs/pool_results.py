"""Keeps the results of an extension whose own thread allocates them, beside a list that keeps nothing."""

import time

import pooled

results, losses = [], []
for step in range(200):
    result = pooled.compute(1 << 18)  # site: asks
    pooled.compute(1 << 19)
    results.append(result)  # site: keeps
    losses.append(step / 2)
    time.sleep(0.003)
