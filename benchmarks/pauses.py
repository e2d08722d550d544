"""pauses.py KIND: prints the longest that one request took, in ms, and the process's peak RSS, in MiB.

healthy     a server with a model, a bounded cache and a few threads' worth of libraries loaded
leaking     the same, keeping 200 tensors a request until it has 2 million
fragmented  a mark in a heap of 3 GB with every other block freed
"""

import collections
import ctypes
import gc
import resource
import sys
import time


def serve(requests: int, kept_per_request: int) -> float:
    import torch

    torch.set_num_threads(1)
    model = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True), 4).eval()
    cache: collections.OrderedDict[int, torch.Tensor] = collections.OrderedDict()
    kept: list[torch.Tensor] = []
    longest = 0.0
    # Python's own collections would be the longest pauses, with or without leakline.
    gc.disable()
    for number in range(requests):
        start = time.perf_counter()
        with torch.no_grad():
            cache[number] = model(torch.randn(1, 16, 64)).mean(1)
        if len(cache) > 1000:
            cache.popitem(last=False)
        kept.extend(torch.empty(4) for _ in range(kept_per_request))
        longest = max(longest, time.perf_counter() - start) if number >= 5 else 0.0
    return longest


def mark_when_fragmented() -> float:
    blocks = [bytes(600) + b"." for _ in range(5_000_000)]
    del blocks[::2]
    mark, longest = getattr(ctypes.PyDLL(None), "leakline_mark", lambda _: None), 0.0
    for _ in range(3):
        start = time.perf_counter()
        mark(b"here")
        longest = max(longest, time.perf_counter() - start)
    return longest


kinds = {"healthy": lambda: serve(10_000, 0), "leaking": lambda: serve(10_000, 200), "fragmented": mark_when_fragmented}
print(kinds[sys.argv[1]]() * 1000, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
