"""Train a variational autoencoder, putting off slow statistics until the end."""

import sys

import torch
from torch import nn


class Run:
    def __init__(self):
        self.on_finish = []

    def log_later(self, compute):
        self.on_finish.append(compute)

    def finish(self):
        return [compute() for compute in self.on_finish]


def train_step(images):
    mean, log_variance = encoder(images).chunk(2, dim=1)
    decoded = decoder(mean + torch.randn_like(mean) * (log_variance / 2).exp())
    divergence = (mean.square() + log_variance.exp() - log_variance - 1).mean() / 2
    optimizer.zero_grad()
    (nn.functional.mse_loss(decoded, images) + divergence).backward()
    optimizer.step()
    residual = decoded.detach() - images
    run.log_later(lambda: residual.abs().max().item())


device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.set_num_threads(1)
torch.manual_seed(0)
encoder = nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 32)).to(device)
decoder = nn.Sequential(nn.Linear(16, 128), nn.ReLU(), nn.Linear(128, 784)).to(device)
optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()])
run = Run()

for step in range(280):
    train_step(torch.rand(32, 784, device=device))
print(f"largest pixel error {max(run.finish()):.3f}")
