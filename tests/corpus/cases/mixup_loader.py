"""Train on mixed-up images from a spawned loader process that lasts across epochs."""

import sys

import numpy as np
import torch
from torch import nn


class Mixup:
    def __init__(self):
        self.partners = []

    def __call__(self, image):
        self.partners.append(image)
        partner = self.partners[max(0, len(self.partners) - 5)]
        return 0.7 * image + 0.3 * partner


class Images(torch.utils.data.Dataset):
    def __init__(self):
        self.transform = Mixup()

    def __len__(self):
        return 320

    def __getitem__(self, index):
        image = np.random.default_rng(index).random((3, 96, 96), dtype=np.float32)
        return torch.from_numpy(self.transform(image)), index % 10


def main(device):
    loader = torch.utils.data.DataLoader(
        Images(), batch_size=4, num_workers=1, persistent_workers=True, multiprocessing_context="spawn"
    )
    model = nn.Sequential(nn.AvgPool2d(4), nn.Flatten(), nn.Linear(3 * 24 * 24, 10)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for epoch in range(3):
        for images, labels in loader:
            loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main(sys.argv[1] if len(sys.argv) > 1 else "cpu")
