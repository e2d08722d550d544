"""A long preparation loop, then a service loop that keeps every reply."""

import random
import time


def prepare():
    for _ in range(30_000):
        first = bytearray(70_000)
        second = bytearray(80_000)


def serve():
    history = []
    for _ in range(600):
        history.append(bytearray(random.randrange(150_000, 250_000)))  # site: allocates
        time.sleep(0.005)


prepare()
serve()
