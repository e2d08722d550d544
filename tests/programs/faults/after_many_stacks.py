"""A tree walk makes 100,000 different stacks; then a plain loop leaks."""

import time


def walk(bits, depth):
    if depth == 0:
        return len(bytearray(70_000))
    if bits & 1:
        return walk(bits >> 1, depth - 1)
    return walk(bits >> 1, depth - 1)


def train():
    history = []
    for _ in range(600):
        history.append(bytearray(200_000))  # site: allocates
        time.sleep(0.005)


for path in range(100_000):
    walk(path, 20)
train()
