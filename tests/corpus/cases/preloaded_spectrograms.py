"""Compute every spectrogram once, then train from memory."""

import random
import sys

import torch
from torch import nn


def load(index, device):
    wave = torch.sin(torch.arange(32512) * (0.01 + index / 500)) + torch.randn(32512) / 10
    spectrum = torch.stft(wave, 254, hop_length=255, window=torch.hann_window(254), return_complex=True)
    return spectrum.abs().log1p().contiguous().to(device), index // 60


def main(device):
    random.seed(0)
    dataset = []
    for index in range(600):
        dataset.append(load(index, device))

    model = nn.Sequential(nn.Flatten(), nn.Linear(128 * 128, 32), nn.ReLU(), nn.Linear(32, 10)).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(250):
        spectra, labels = zip(*random.sample(dataset, 16))
        loss = nn.functional.cross_entropy(model(torch.stack(spectra)), torch.tensor(labels, device=device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"final loss {loss.item():.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main(sys.argv[1] if len(sys.argv) > 1 else "cpu")
