"""Leaks until a signal comes, then prints every signal that arrived."""

import os
import signal
import sys
import time

received, kept = [], []
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
    signal.signal(number, lambda number, _: received.append(signal.Signals(number).name))
while not received:
    scratch = bytearray(100_000)
    kept.append(bytearray(100_000))  # site: kept
    if len(kept) == 200:
        print("ready", [os.isatty(descriptor) for descriptor in range(3)], flush=True)
    time.sleep(0.001)
# A second copy of the signal would have come by now.
time.sleep(0.5)
print("received", *received)
sys.exit(5)
