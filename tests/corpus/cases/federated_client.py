"""Train locally and send each update to a coordinator, keeping it until it is acknowledged."""

import json
import sys
import zlib

import torch
from torch import nn


class Uplink:
    def __init__(self):
        self.unacknowledged = {}

    def send(self, number, payload):
        self.unacknowledged[number] = payload
        for acknowledged in json.loads(coordinator(number, payload)):
            self.unacknowledged.pop(acknowledged, None)


def coordinator(number, payload):
    return json.dumps({number: zlib.crc32(payload)})


device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.set_num_threads(1)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 10)).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
uplink = Uplink()

for number in range(260):
    rows = torch.randn(512, 128, device=device)
    loss = nn.functional.cross_entropy(model(rows), torch.randint(10, (512,), device=device))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    update = torch.cat([parameter.grad.flatten() for parameter in model.parameters()])
    uplink.send(number, update.cpu().numpy().tobytes())
print(f"final loss {loss.item():.3f}")
