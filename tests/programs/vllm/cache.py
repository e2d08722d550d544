"""Has the path and name by which vLLM's cache is recognised."""

import torch


def allocate_kv_cache(layers, size):
    return [torch.empty(size, dtype=torch.uint8, device="cuda") for _ in range(layers)]
