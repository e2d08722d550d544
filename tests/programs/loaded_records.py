"""Marks the middle of `list(generator)`, when only native code holds the list."""

import torch
from marks import mark

RECORDS = 10_000


def read():
    for number in range(RECORDS):
        if number == RECORDS // 2:
            mark("halfway")
        yield torch.empty(64), str(number)


dataset = list(read())
