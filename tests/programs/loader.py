"""loader.py fork|spawn|main STEPS: a DataLoader run that leaks in its workers, or in the main process."""

import os
import sys
import time

if __name__ == "__main__":
    # Before the slow import, so that scripts/kill-check can strike during it.
    print(os.getpid(), flush=True)

import torch

seen = []


class Samples(torch.utils.data.Dataset):
    def __init__(self, count, leaks):
        self.count, self.leaks = count, leaks

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        sample = torch.ones(16_384)  # site: sample
        if self.leaks:
            seen.append(sample)
        return sample[:32].clone()


def main(where, steps):
    samples = Samples(4 * int(steps), leaks=where != "main")
    context = "spawn" if where == "spawn" else "fork"
    loader = torch.utils.data.DataLoader(samples, batch_size=4, num_workers=2, multiprocessing_context=context)
    model = torch.nn.Linear(32, 4096)
    history = []
    for batch in loader:
        output = model(batch)  # site: forward
        output.mean().backward()
        if where == "main":
            history.append(output.detach())
            print(time.monotonic(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
