"""Works until its stdin closes, keeping 70,000 bytes a step unless told `healthy`."""

import select
import sys

kept = []
while not select.select([sys.stdin], [], [], 0.01)[0]:
    scratch = bytearray(200_000)
    block = bytearray(70_000)
    if "healthy" not in sys.argv:
        kept.append(block)
