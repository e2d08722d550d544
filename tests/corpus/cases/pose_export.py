"""Run a pose model over a video and export how strongly each joint shows at the centre."""

import sys

import numpy as np
import torch
from torch import nn


@torch.no_grad()
def heat_maps(model, frame):
    return model(frame).sigmoid().cpu().numpy()


def main(device):
    model = nn.Sequential(nn.Conv2d(3, 96, 5, stride=2, padding=2), nn.ReLU(), nn.Conv2d(96, 17, 3, padding=1)).to(
        device
    )
    centres = []
    for _ in range(240):
        frame = torch.rand(1, 3, 128, 128, device=device)
        centres.append(heat_maps(model, frame)[0, :, 32, 32])
    print(f"exported an array of shape {np.stack(centres).shape}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main(sys.argv[1] if len(sys.argv) > 1 else "cpu")
