"""steady_loop.py DEVICE ENDING: a loop of small tensors whose steps are all alike, and then one that is not."""

import collections
import os
import signal
import sys
import threading
import time

import torch
from marks import mark

STEPS, ELEMENTS, QUEUED = 60_000, 128, 5
device, ending = sys.argv[1:]
queue, kept = collections.deque(maxlen=QUEUED), []


def make(elements):
    return torch.empty(elements, device=device)  # site: make


def main():
    for step in range(STEPS):
        is_odd_one = step == STEPS - 1000
        first = make(ELEMENTS * (1000 if is_odd_one and ending == "peak" else 1))
        queue.append(torch.empty(2 * ELEMENTS, device=device))  # site: queued
        if is_odd_one and ending == "keep" or ending == "leak":
            kept.append(first)
        if is_odd_one and ending == "mark":
            mark("inside")
        if is_odd_one and ending == "thread":
            clearer = threading.Thread(target=queue.clear)
            clearer.start()
            clearer.join()
        if is_odd_one and ending == "kill":
            time.sleep(2)
            os.kill(os.getpid(), signal.SIGKILL)
        del first


main()
