"""gpu_jobs.py JOB: healthy jobs of the kinds that GPUs are used for. They download nothing."""

import ctypes
import hashlib
import sys
import time

import torch
from torch import nn
from torch.nn import functional

torch.manual_seed(0)


class Residual(nn.Module):
    def __init__(self, before, width):
        super().__init__()
        stride = width // before
        first, second = nn.Conv2d(before, width, 3, stride, 1), nn.Conv2d(width, width, 3, 1, 1)
        self.body = nn.Sequential(first, nn.BatchNorm2d(width), nn.ReLU(), second, nn.BatchNorm2d(width))
        self.skip = nn.Conv2d(before, width, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, images):
        return (self.body(images) + self.skip(images)).relu()


def train(batches):
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem, head = nn.Conv2d(3, 64, 7, 2, 3), [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(512, 10)]
    model = nn.Sequential(stem, *map(Residual, widths, widths[1:]), *head).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    for images, labels in batches:
        with torch.autocast("cuda", torch.float16):
            loss = functional.cross_entropy(model(images.cuda(non_blocking=True)), labels.cuda(non_blocking=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()
    return model


def random_batches(count):
    return ((torch.randn(16, 3, 64, 64), torch.randint(10, (16,))) for _ in range(count))


def resnet():
    torch.backends.cudnn.benchmark = True
    train(random_batches(300))


def bits():
    torch.use_deterministic_algorithms(True, warn_only=True)
    weights = train(random_batches(20)).state_dict().values()
    print(
        hashlib.sha256(
            b"".join(bytes(value.cpu().clone().untyped_storage()[:4096].tolist()) for value in weights)
        ).hexdigest()
    )


def pinned_loader():
    data = torch.utils.data.TensorDataset(torch.randn(800, 3, 64, 64), torch.randint(10, (800,)))
    loader = torch.utils.data.DataLoader(data, batch_size=16, shuffle=True, num_workers=2, pin_memory=True)
    train(batch for _ in range(4) for batch in loader)


@torch.inference_mode()
def generation():
    embed, layers = nn.Embedding(1000, 256).cuda(), [nn.Linear(256, 3 * 256).cuda() for _ in range(4)]
    for _ in range(80):
        tokens = torch.randint(1000, (1, int(torch.randint(4, 200, ()))), device="cuda")
        cache = [torch.empty(2, 1, 0, 256, device="cuda") for _ in layers]
        for _ in range(int(torch.randint(4, 24, ()))):
            hidden = embed(tokens)
            for index, layer in enumerate(layers):
                query, key, value = layer(hidden).chunk(3, -1)
                cache[index] = torch.cat([cache[index], torch.stack([key, value])], 2)
                hidden = hidden + functional.scaled_dot_product_attention(query, *cache[index])
            tokens = (hidden[:, -1:] @ embed.weight.T).argmax(-1)
        tokens.item()


def slow_captures():
    """With a stream-ordered pool in use, leakline's gauge thread asks the driver about it during these captures."""
    source, block = torch.ones(1 << 18, device="cuda"), ctypes.c_uint64()
    assert ctypes.CDLL("libcuda.so.1").cuMemAllocAsync(ctypes.byref(block), ctypes.c_size_t(1 << 20), None) == 0
    for _ in range(50):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            source * 2
            time.sleep(0.03)
        graph.replay()


def launches():
    """Prints the least seconds of five rounds of 20,000 tiny kernels, each with a new tensor."""
    if "history" in sys.argv:
        torch.cuda.memory._record_memory_history(stacks="python", max_entries=100_000)
    value, rounds = torch.ones(16, device="cuda"), []
    for _ in range(5):
        start = time.perf_counter()
        for _ in range(20_000):
            value = value + 1
        torch.cuda.synchronize()
        rounds.append(time.perf_counter() - start)
    print(min(rounds))


globals()[sys.argv[1]]()
