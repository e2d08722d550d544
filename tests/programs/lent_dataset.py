"""lent_dataset.py HOW: a mark beside a dataset, in which a library may have a part."""

import linecache
import sys

import torch
from marks import mark

dataset = [torch.empty(4096) for _ in range(3000)]
if sys.argv[1] == "own":
    linecache.cache["weights"] = torch.empty(4096)
else:
    linecache.cache["rows"] = dataset if sys.argv[1] == "same" else [row.detach() for row in dataset]
mark("loaded")
