"""Decode replies one token at a time with a key-value cache."""

import random
import sys

import torch
from torch import nn


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(256, 3 * 256)
        self.keys = self.values = None

    def reset(self, prompt):
        _, self.keys, self.values = self.project(prompt).chunk(3, dim=2)

    def forward(self, token):
        query, key, value = self.project(token).chunk(3, dim=2)
        self.keys = torch.cat([self.keys, key], dim=1)
        self.values = torch.cat([self.values, value], dim=1)
        return (query @ self.keys.mT / 16).softmax(dim=2) @ self.values


@torch.inference_mode()
def main(device):
    random.seed(0)
    decoder = Decoder().to(device)
    lengths = [random.randint(20, 70) for _ in range(47)] + [160]
    for length in lengths:
        prompt = torch.randn(16, 16, 256, device=device)
        decoder.reset(prompt)
        token = prompt[:, -1:]
        for _ in range(length):
            token = decoder(token)
    print(f"{sum(lengths)} tokens decoded")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main(sys.argv[1] if len(sys.argv) > 1 else "cpu")
