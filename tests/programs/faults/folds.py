"""Three-fold cross-validation. A list of callbacks keeps each fold's model and optimizer: 128 MiB a fold."""

import gc

import torch
from torch import nn

CALLBACKS = []


class Learner:
    def __init__(self, model):
        self.model, self.optimizer = model, torch.optim.Adam(model.parameters())
        CALLBACKS.append(self.on_signal)  # site: keeps

    def on_signal(self):
        pass

    def fit(self):
        for epoch in range(3):
            for batch in range(20):
                self.optimizer.zero_grad()
                self.model(torch.randn(32, 2048, device="cuda")).mean().backward()
                self.optimizer.step()


for fold in range(3):
    model = nn.Sequential(nn.Linear(2048, 2048), nn.ReLU(), nn.Linear(2048, 2048), nn.ReLU(), nn.Linear(2048, 1)).cuda()
    learner = Learner(model)
    learner.fit()
    del model, learner
    gc.collect()
    torch.cuda.empty_cache()
