"""Data-parallel training over gloo, in which rank 1 keeps its outputs."""

import torch
import torch.distributed as dist


def main():
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 256))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    outputs = []
    for _ in range(80):
        optimizer.zero_grad()
        output = model(torch.randn(128, 64))  # leaks
        output.square().mean().backward()
        optimizer.step()
        if dist.get_rank() == 1:
            outputs.append(output.detach())
    dist.destroy_process_group()


main()
