"""Train on labelled data first, then add the model's own labels for unlabelled data."""

import sys

import torch
from torch import nn


class PseudoLabels:
    pool = []  # noqa: RUF012

    def add(self, probabilities):
        self.pool.append(probabilities)

    def latest(self):
        return self.pool[-1]


device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.set_num_threads(1)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(128, 512), nn.ReLU(), nn.Linear(512, 256)).to(device)
optimizer = torch.optim.Adam(model.parameters())

for step in range(360):
    rows = torch.randn(128, 128, device=device)
    loss = nn.functional.cross_entropy(model(rows), torch.randint(256, (128,), device=device))
    if step >= 180:
        unlabelled = torch.randn(128, 128, device=device)
        labels = PseudoLabels()
        with torch.no_grad():
            labels.add(model(unlabelled).softmax(dim=1))
        loss = loss + nn.functional.cross_entropy(model(unlabelled + 0.1), labels.latest())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final loss {loss.item():.3f}")
