"""keeping.py WAY: leaks tensors in one way. At the end it drops the holder, and prints how many bytes that freed."""

import gc
import heapq
import json
import queue
import sys
import time
import weakref

import torch
from torch import nn

device = "cuda"
layer = nn.Linear(256, 256, device=device)
kept, table, bag, jobs, weak = [], {}, set(), queue.Queue(), weakref.WeakKeyDictionary()


class Bus:
    def __init__(self):
        self._items, self.total = [], 0

    def publish(self, event):
        self._items.append({"payload": event})  # site: attribute


def remember(where, value):
    where.insert(0, value)  # site: helper


def step(way, number, output):
    global kept
    value = output.detach()
    if way == "append":
        kept.append(value)  # site: append
    elif way == "key":
        table[number] = value  # site: key
    elif way == "add":
        bag.add(value)  # site: add
    elif way == "attribute":
        bus.publish(value)
    elif way == "helper":
        remember(helped, value)
    elif way == "alias":
        alias = aliased
        alias += [value]  # site: alias
    elif way == "rebuilt":
        bus.rebuilt = [*bus.rebuilt, value]  # site: rebuilt
    elif way == "heap":
        heapq.heappush(ranked, (number, value))  # site: heap
    elif way == "queue":
        jobs.put(value)  # site: queue
    elif way == "hook":
        idle.register_forward_hook(lambda *_: value)  # site: hook
    elif way == "total":
        bus.total += output.square().mean()  # site: total
    elif way == "weak":
        weak[value] = bytearray(1000)
        strong.append(value)  # site: weak
    elif way == "both":
        first.append(value)
        second.append(value)


def main(way):
    for number in range(150):
        output = layer(torch.ones(256, 256, device=device))  # site: made
        step(way, number, output)
        time.sleep(0.003)


bus, idle, helped, aliased, ranked, strong, first, second = Bus(), nn.ReLU(), [], [], [], [], [], []
bus.rebuilt = []
main(sys.argv[1])
before = torch.cuda.memory_allocated()
for holder in (kept, table, bag, bus._items, helped, aliased, bus.rebuilt, ranked, jobs.queue, idle._forward_hooks):
    holder.clear()
bus.total = strong.clear()
gc.collect()
print(json.dumps(before - torch.cuda.memory_allocated()))
