"""Train an encoder against negatives taken from earlier batches."""

import sys

import torch
from torch import nn


class Bank:
    def __init__(self, width, device):
        self.negatives = torch.randn(256, width, device=device)

    def add(self, keys):
        self.negatives = torch.cat([self.negatives, keys.detach()])

    def recent(self):
        return self.negatives[-256:]


device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.set_num_threads(1)
torch.manual_seed(0)
encoder = nn.Sequential(nn.Linear(128, 512), nn.ReLU(), nn.Linear(512, 256)).to(device)
optimizer = torch.optim.SGD(encoder.parameters(), lr=0.01)
bank = Bank(256, device)

for step in range(240):
    images = torch.randn(64, 128, device=device)
    queries = nn.functional.normalize(encoder(images))
    loss = (queries @ bank.recent().T).logsumexp(dim=1).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    bank.add(queries)
print(f"final loss {loss.item():.3f}")
