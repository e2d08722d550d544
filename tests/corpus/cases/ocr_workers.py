"""Read pages on two server threads as they arrive."""

import queue
import random
import sys
import threading
import time

import torch
from torch import nn

context = threading.local()


def open_span(name, **details):
    if not hasattr(context, "spans"):
        context.spans = []
    context.spans.append({"name": name, "started": time.monotonic(), **details})


@torch.no_grad()
def read_page(rows):
    features = backbone(torch.randn(rows, 128, device=device))
    open_span("decode", features=features)
    return head(features).argmax(dim=1).tolist()


def serve():
    while (rows := pages.get()) is not None:
        read_page(rows)
        pages.task_done()


device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.set_num_threads(1)
torch.manual_seed(0)
random.seed(0)
backbone = nn.Sequential(nn.Linear(128, 512), nn.ReLU(), nn.Linear(512, 512)).to(device)
head = nn.Linear(512, 80).to(device)
pages = queue.Queue()
threads = [threading.Thread(target=serve) for _ in range(2)]
for thread in threads:
    thread.start()

for burst in range(15):
    for _ in range(24):
        pages.put(random.randint(48, 112))
    pages.join()
    time.sleep(random.uniform(0.02, 0.2))
for thread in threads:
    pages.put(None)
for thread in threads:
    thread.join()
print("all pages read")
