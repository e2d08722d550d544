"""Calls a TorchScript model 40 times from a loop that does nothing else."""

import torch
import torchvision

torch.set_num_threads(1)
model, image = torch.jit.script(torchvision.models.resnet18().eval()), torch.rand(1, 3, 32, 32)
with torch.no_grad():
    for _ in range(40):
        model(image)
