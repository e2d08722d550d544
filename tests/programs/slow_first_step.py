"""Two lines compile for seconds in the first step, and from then on keep only a number each."""

import ast

SOURCE = "def kernel(x):\n    return [x * n + 1 for n in range(3)]\n" * 20

forward, backward = [], []
for _ in range(150):
    batch = bytearray(100_000)
    forward.extend([len(forward) / 2] if forward else map(ast.parse, [SOURCE] * 300))
    backward.extend([len(backward) / 2] if backward else map(ast.parse, [SOURCE] * 300))
    sum(range(20_000))
