"""Train on padded sequences that a loader process prepares and a thread pins."""

import sys

import torch
from torch import nn


class Sequences(torch.utils.data.Dataset):
    def __len__(self):
        return 960

    def __getitem__(self, index):
        return torch.randn(16 + index // 8 * 37 % 400, 64)


def pad(sequences):
    return nn.utils.rnn.pad_sequence(sequences, batch_first=True)


def main(device):
    loader = torch.utils.data.DataLoader(
        Sequences(), batch_size=8, collate_fn=pad, num_workers=1, pin_memory=device != "cpu"
    )
    model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 64)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for epoch in range(2):
        for batch in loader:
            frames = batch.to(device, non_blocking=True)
            loss = nn.functional.mse_loss(model(frames), frames)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main(sys.argv[1] if len(sys.argv) > 1 else "cpu")
