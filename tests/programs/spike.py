"""A long churn with one brief spike and one mark in the middle of it."""

from marks import mark

lasting = bytes(7_000_000)  # site: lasting
for step in range(200_000):
    first = bytes(70_000)
    second = bytes(80_000)
    if step == 123_456:
        spike = bytes(90_000_000)  # site: spike
        del spike
    if step == 150_000:
        brief = bytes(2_000_000)  # site: brief
        mark("brief")
        del brief
