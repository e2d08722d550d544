"""A loop with no iterator and no rhythm, whose turns show only when its workspace is enlarged."""

import random
import time

random.seed(0)
step = 0
while step < 400:
    scratch = bytearray(random.randrange(70_000, 300_000))
    until = time.thread_time() + 0.005
    while time.thread_time() < until:
        pass
    if step in (0, 1, 3, 9, 20, 70):
        workspace = bytearray((step + 10) << 14)
    step += 1
