"""long_job.py DEVICE KIND: has been at work for a while when it prints `ready`, and goes on until its stdin closes."""

import collections
import ctypes
import itertools
import multiprocessing
import select
import sys

device, kind = sys.argv[1:]
if device == "plain":
    new = bytearray
else:
    import torch

    def new(size):
        return torch.empty(size, dtype=torch.uint8, device=device)  # site: new


libc = ctypes.CDLL(None)
malloc = libc.malloc


def work():
    table, history, cache, words = new(8 << 20), [], collections.OrderedDict(), collections.OrderedDict()
    for step in itertools.count():
        scratch = new(200_000)
        if kind in ("leak", "workers"):
            history.append(new(1 << 16))  # site: kept
        elif kind == "native":
            malloc(1 << 16)  # site: lost
        elif kind == "cache":
            cache[step], words[step] = new(1 << 14), [str(step) * 50 for _ in range(10)]
            if step >= 3000:
                cache.popitem(last=False), words.popitem(last=False)
        if step == (3000 if kind == "cache" else 500):
            print("ready", flush=True)
        if (
            step >= (3000 if kind == "cache" else 500)
            and select.select([] if kind == "workers" else [0], [], [], 0.005)[0]
        ):
            return


def start_workers():
    for method in ("fork", "spawn"):
        multiprocessing.get_context(method).Process(target=work, daemon=True).start()


if __name__ == "__main__":
    if kind == "workers":
        while sys.stdin.readline():
            start_workers()
    else:
        work()
