"""Two tensors are deleted and the cache is emptied, yet nvidia-smi does not move. Who still holds them?

leakline run -o trace -- python examples/deleted_but_still_there.py
leakline live trace --at empty_cache:1    # then :2 and :3
leakline reconcile trace --at empty_cache:1
"""

from __future__ import annotations

import subprocess

import torch


def show_memory(when: str) -> None:
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader"]
    print(f"{when}: {subprocess.check_output(query, text=True).strip()}")


def in_a_list() -> None:
    images = torch.zeros(3_000_000, device="cuda")
    masks = torch.zeros(1_250_000, device="cuda")
    batch = [images, masks]
    del images, masks
    torch.cuda.empty_cache()
    show_memory(f"{len(batch)} in a list")


def in_a_dict() -> None:
    images = torch.zeros(3_000_000, device="cuda")
    masks = torch.zeros(1_250_000, device="cuda")
    sample = {"images": images, "masks": masks}
    del images, masks
    torch.cuda.empty_cache()
    show_memory(f"{len(sample)} in a dict")


def checked(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    assert all(tensor.is_cuda for tensor in tensors)
    return tensors


def under_two_names() -> None:
    images = torch.zeros(3_000_000, device="cuda")
    masks = torch.zeros(1_250_000, device="cuda")
    batch = [images, masks]
    result = checked(batch)
    del images, masks
    torch.cuda.empty_cache()
    show_memory(f"{len(result)} in a list with two names")


if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise SystemExit("this example needs a CUDA device")
    in_a_list()
    in_a_dict()
    under_two_names()
