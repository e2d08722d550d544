"""A loop with no iterator and no rhythm, whose turns show only when its workspace is enlarged."""

import random
import time


def one(step):
    global workspace
    bytearray(random.randrange(70_000, 300_000))
    until = time.thread_time() + 0.005
    while time.thread_time() < until:
        pass
    if step in (0, 1, 3, 9, 20, 70, 380):
        workspace = bytearray((step + 1000) << 8)


random.seed(0)
step = 0
while step < 400:
    one(step)
    step += 1
