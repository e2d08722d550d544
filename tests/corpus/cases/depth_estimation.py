"""Train a depth estimator, validating it as training goes on."""

import sys

import torch
from torch import nn


class Example:
    __slots__ = ("depth", "error", "step")

    def __init__(self, step, error, depth):
        self.step, self.error, self.depth = step, error, depth


class Trainer:
    def __init__(self, device):
        self.device = device
        self.model = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 1024)).to(device)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01)
        self.examples = []

    def batch(self):
        image = torch.randn(64, 256, device=self.device)
        return image, image.repeat(1, 4)

    def train_step(self):
        image, target = self.batch()
        self.optimizer.zero_grad()
        nn.functional.l1_loss(self.model(image), target).backward()
        self.optimizer.step()

    @torch.no_grad()
    def validate(self, step):
        for _ in range(3):
            image, target = self.batch()
            depth = self.model(image)
            self.examples.append(Example(step, (depth - target).abs().mean().item(), depth))


device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.set_num_threads(1)
torch.manual_seed(0)
trainer = Trainer(device)

for step in range(300):
    trainer.train_step()
    if step % 15 == 14:
        trainer.validate(step)
print(f"worst validation error {max(example.error for example in trainer.examples):.3f}")
