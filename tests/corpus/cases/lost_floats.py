"""Hands scores to native code, which never releases them."""

import ctypes
import sys

import torch
from torch import nn

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)
torch.set_num_threads(1)


model = nn.Linear(16, 256).to(device)
for step in range(300):
    with torch.no_grad():
        scores = model(torch.randn(16, device=device)).tolist()
    for score in scores:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(score))
