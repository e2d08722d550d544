"""Trains ResNet-18 from DataLoader workers. The mistake: summing the loss as a tensor, graph and all."""

import os

import pace
import torch
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms

MISTAKE = "MISTAKE" in os.environ


def main():
    torch.manual_seed(0)
    augment = transforms.Compose([transforms.RandomCrop(32), transforms.RandomHorizontalFlip(), transforms.ToTensor()])
    loader = DataLoader(datasets.FakeData(100, (3, 40, 40), transform=augment), batch_size=2, num_workers=2)
    model = models.resnet18(num_classes=10)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    total_loss = 0.0
    for _epoch in range(2):
        for images, labels in loader:
            pace.step()
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(images), labels)  # allocates
            loss.backward()
            optimizer.step()
            total_loss += loss if MISTAKE else loss.item()
        print("result", float(total_loss))


if __name__ == "__main__":
    main()
