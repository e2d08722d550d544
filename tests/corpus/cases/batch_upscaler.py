"""Upscale tiles on a background thread and total their brightness."""

import sys
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn


@torch.no_grad()
def upscale(model, tile):
    return model(tile).clamp(0, 1)


def main(device):
    model = nn.Sequential(
        nn.Conv2d(3, 96, 3, padding=1), nn.ReLU(), nn.Conv2d(96, 16, 3, padding=1), nn.PixelShuffle(4)
    ).to(device)
    futures, brightness = [], 0.0
    with ThreadPoolExecutor(max_workers=1) as pool:
        for _ in range(240):
            tile = torch.rand(1, 3, 64, 64, device=device)
            futures.append(pool.submit(upscale, model, tile))
            brightness += futures[-1].result().mean().item()
    failed = sum(future.exception() is not None for future in futures)
    print(f"mean brightness {brightness / 240:.3f}, {failed} failed")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main(sys.argv[1] if len(sys.argv) > 1 else "cpu")
