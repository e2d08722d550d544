"""spawned.py NODE fork|spawn: `mp.spawn` starts two ranks, each with two loaders. All print what they are."""

import os
import sys

import torch
import torch.multiprocessing as mp


def announce(role):
    os.write(1, f"{os.getpid()} {role}\n".encode())


def start_worker(number):
    announce(f"DataLoader worker {number}")


def train(local_rank, node):
    announce(f"rank {2 * node + local_rank}")
    options = {"num_workers": 2, "worker_init_fn": start_worker, "multiprocessing_context": "fork"}
    training, validation = (torch.utils.data.DataLoader(torch.ones(count, 8), **options) for count in (40, 4))
    kept = []
    for _ in range(2):
        for step, batch in enumerate(training):
            output = batch.repeat(4096, 1)
            if local_rank == 1:
                kept.append(output)
            if step == 20:
                sum(validation)


if __name__ == "__main__":
    announce("launcher")
    mp.start_processes(train, args=(int(sys.argv[1]),), nprocs=2, start_method=sys.argv[2])
