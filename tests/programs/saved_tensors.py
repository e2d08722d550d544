"""Keeps one graph for each way in which autograd saves a tensor, and prints the bytes that each has saved."""

import json

import torch
from marks import mark
from torch import nn


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x


def in_place_on_a_view(x):
    y = x + 1
    y[1:].sigmoid_()
    return y


WAYS = {
    "input": lambda x: (x + 1).sin(),
    "output": lambda x: x.exp(),
    "constant": lambda x: x * torch.rand_like(x),
    "list": lambda x: x[torch.randint(8, (4096,)), torch.randint(16, (4096,))],
    "in_place_on_a_view": in_place_on_a_view,
    "function": lambda x: Square.apply(x + 1),
    "convolution": nn.Sequential(nn.Conv1d(16, 16, 3), nn.BatchNorm1d(16), nn.ReLU(True), nn.MaxPool1d(2)),
    "transformer": nn.TransformerEncoderLayer(64, 4, 128),
    "recurrent": nn.GRU(64, 64),
}
leaf = torch.randn(8, 16, 64, requires_grad=True)


def forward(way):
    result = way(leaf)
    return (result[0] if isinstance(result, tuple) else result).sum()


def saved_bytes(way):
    """By torch's own account, without what a variable holds."""
    storages = {}

    def note(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        forward(way)
    for named in [leaf, *(way.state_dict().values() if isinstance(way, nn.Module) else [])]:
        storages.pop(named.untyped_storage().data_ptr(), None)
    return sum(storage.nbytes() for storage in storages.values())


losses = {name: forward(way) for name, way in WAYS.items()}
mark("held")
print(json.dumps({name: saved_bytes(way) for name, way in WAYS.items()}))
