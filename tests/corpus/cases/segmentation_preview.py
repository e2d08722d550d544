"""Train a segmenter, with an optional live view of its masks."""

import queue
import sys
import threading

import torch
from torch import nn


class Viewer:
    def __init__(self, enabled):
        self.frames = queue.Queue()
        if enabled:
            threading.Thread(target=self.draw, daemon=True).start()

    def show(self, step, masks):
        self.frames.put((step, masks))

    def draw(self):
        while True:
            step, masks = self.frames.get()
            print(f"step {step}: {masks.mean().item():.0%} foreground")


device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.set_num_threads(1)
torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(), nn.Conv2d(4, 1, 1)).to(device)
optimizer = torch.optim.Adam(model.parameters())
viewer = Viewer(enabled="--display" in sys.argv)

for step in range(220):
    images = torch.randn(8, 3, 64, 64, device=device)
    logits = model(images)
    loss = nn.functional.binary_cross_entropy_with_logits(logits, (images[:, :1] > 0).float())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    viewer.show(step, logits.detach().sigmoid())
print(f"final loss {loss.item():.3f}")
