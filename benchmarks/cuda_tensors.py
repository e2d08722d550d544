"""Allocates and frees one small CUDA tensor over and over, ten Python frames deep.

usage: cuda_tensors.py [TENSORS [history]]

With `history`, PyTorch's own `_record_memory_history` runs too, with Python stacks.
"""

import sys
import time

import torch

NESTING = 7  # With the module, main and allocate, that makes ten frames.


def allocate(count: int, like: torch.Tensor) -> None:
    for _ in range(count):
        torch.empty_like(like)


def nested(levels: int, count: int, like: torch.Tensor) -> None:
    if levels > 1:
        nested(levels - 1, count, like)
    else:
        allocate(count, like)


def main() -> None:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    like = torch.empty(16, device="cuda")
    if "history" in sys.argv[2:]:
        torch.cuda.memory._record_memory_history(stacks="python", max_entries=100_000)
    nested(NESTING, 10_000, like)
    print("loop_ready", flush=True)
    start = time.perf_counter()
    nested(NESTING, count, like)
    print(f"loop_start={start:.6f} loop_seconds={time.perf_counter() - start:.6f}")


if __name__ == "__main__":
    main()
