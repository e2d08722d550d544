"""Train a small generative adversarial network."""

import sys

import torch
from torch import nn


def smoothed(gradient, recent=[]):  # noqa: B006
    recent.append(gradient.clone())
    return torch.stack(recent[-4:]).mean(dim=0)


device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.set_num_threads(1)
torch.manual_seed(0)
generator = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 384)).to(device)
critic = nn.Sequential(nn.Linear(384, 256), nn.LeakyReLU(), nn.Linear(256, 1)).to(device)
generator_optimizer = torch.optim.Adam(generator.parameters(), lr=1e-4)
critic_optimizer = torch.optim.Adam(critic.parameters(), lr=1e-4)
softplus = nn.functional.softplus
previews = {}

for step in range(260):
    real = torch.randn(64, 384, device=device)
    fake = generator(torch.randn(64, 64, device=device))
    critic_optimizer.zero_grad()
    (softplus(critic(fake.detach())) + softplus(-critic(real))).mean().backward()
    critic_optimizer.step()

    generator_optimizer.zero_grad()
    softplus(-critic(fake)).mean().backward()
    generator[0].weight.grad = smoothed(generator[0].weight.grad)
    generator_optimizer.step()
    previews[step] = fake.detach()
print(f"spread of the last samples {previews[259].std().item():.3f}")
