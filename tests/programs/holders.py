"""Holds memory in every way that the census knows, marks the moment, and prints what it saw of the census."""

import collections
import contextvars
import functools
import gc
import json
import queue
import threading
import weakref

import numpy
import torch
from marks import mark
from torch._subclasses.fake_tensor import FakeTensorMode

N = 1 << 16
user_code_ran = []

in_list = [torch.ones(N) for _ in range(3)]  # site: list
in_tuple = (torch.ones(N),)  # site: tuple
in_dict = {"logits": torch.ones(N)}  # site: dict
in_set = {torch.ones(N)}  # site: set
in_deque = collections.deque([torch.ones(N)])  # site: deque
in_queue = queue.Queue()
in_queue.put(torch.ones(N))  # site: queue
nested = [{"logits": torch.ones(N)} for _ in range(4)]  # site: nested
first_name = second_name = [torch.ones(N)]  # site: aliases
array = numpy.ones(N)  # site: array
blob = b"x" * (N * 4)  # site: bytes
bridged = torch.ones(N).numpy()  # site: to numpy
borrowed = torch.from_numpy(numpy.ones(N))  # site: from numpy
corner = torch.ones(N, 16)[0]  # site: view
array_corner = numpy.ones((N, 16))[0]  # site: array view
per_thread = threading.local()
per_thread.scratch = torch.ones(N)  # site: thread-local
contextvars.ContextVar("request").set(torch.ones(N))  # site: context


class Trainer:
    shared = torch.ones(N)  # site: class attribute

    def __init__(self):
        self.best = torch.ones(N)  # site: attribute


class Slotted:
    __slots__ = ("value",)


class Job:
    pass


trainer, slotted = Trainer(), Slotted()
slotted.value = torch.ones(N)  # site: slot


def closing_over(captured):
    return lambda *_: (captured, None)[1]


def with_default(table=torch.ones(N)):  # noqa: B008  # site: default
    return table


@functools.cache
def cached(key):
    return torch.ones(N)  # site: cache


def failing():
    batch = torch.ones(N)  # site: traceback
    raise ValueError(len(batch))


def generating():
    state = torch.ones(N)  # site: generator
    yield len(state)


def waiting(ready):
    buffer = torch.ones(N)  # site: thread
    ready.set()
    threading.Event().wait()
    return buffer


callback = closing_over(torch.ones(N))  # site: closure
bound = functools.partial(torch.add, torch.ones(N))  # site: partial
cached(1)
try:
    failing()
except ValueError as error:
    last_error = error
stream = generating()
next(stream)
ready = threading.Event()
threading.Thread(target=waiting, args=(ready,), daemon=True).start()
ready.wait()

model = torch.nn.Linear(256, 256, bias=False)  # site: parameter
model.register_buffer("running", torch.ones(N))  # site: buffer
model.register_forward_hook(closing_over(torch.ones(N)))  # site: hook
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
model(torch.ones(256)).sum().backward()  # site: grad
optimizer.step()  # site: optimizer


class Remembering(torch.autograd.Function):
    @staticmethod
    def forward(ctx, value):
        ctx.mask = torch.ones(N)  # site: ctx
        return value.clone()


leaf = torch.ones(1, requires_grad=True)
loss = (leaf * torch.ones(N)).sum()  # site: saved
remembered = Remembering.apply(leaf)

gc.disable()
job = Job()
job.logits, job.itself = torch.ones(N), job  # site: cycle
garbage = weakref.ref(job)
del job


class Watched(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        user_code_ran.append("subclass")
        return super().__torch_function__(function, types, args, kwargs)


class WatchingMode(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        user_code_ran.append("mode")
        return function(*args, **(kwargs or {}))


def noting(name, result):
    return lambda *_: (user_code_ran.append(name), result)[1]


class Trap(list):
    __repr__ = __str__ = noting("repr", "")
    __len__ = __hash__ = __sizeof__ = noting("len", 0)
    __iter__ = noting("iter", iter(()))
    __getattribute__ = noting("getattr", None)
    __class__ = __dict__ = shape = property(noting("property", None))


subclassed = torch.ones(N).as_subclass(Watched)  # site: subclass
trap = Trap([torch.ones(N)])  # site: trap
keyed = {Trap(): torch.ones(N)}
sparse = torch.ones(N).to_sparse()  # site: sparse
meta = torch.ones(N, device="meta")
with FakeTensorMode():
    fake = torch.ones(N)
with torch.autograd.graph.saved_tensors_hooks(lambda tensor: tensor, noting("unpack", None)):
    packed = (leaf * torch.ones(N)).sum()


def main():
    local = torch.ones(N)  # site: local
    alive, collections_run = weakref.ref(local), []
    gc.callbacks.append(lambda *_: collections_run.append(1))
    with WatchingMode():
        user_code_ran.clear()
        mark("held")
        ran = list(user_code_ran)
    del local
    seen = {"user code": ran, "collections": len(collections_run), "cuda": torch.cuda.is_initialized()}
    print(json.dumps(seen | {"local freed": alive() is None, "garbage kept": garbage() is not None}))


main()
