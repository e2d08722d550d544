"""too_large.py JOB [REMEDY]: a training run on the GPU that does not fit, and the same with a remedy followed.

REMEDY is one of leakline's, as JSON. At the end it prints the true peak.
"""

import json
import sys
import types

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

JOBS = {
    "adam state": dict(width=768, depth=24, batch=4, length=16),
    "adam temporaries": dict(width=768, depth=19, batch=4, length=16),
    "batch": dict(width=256, depth=16, batch=64, length=256),
    "one long batch": dict(width=256, depth=16, batch=16, length=64, long_at=20),
    "one long sequence": dict(width=256, depth=32, batch=1, length=8192),
    "autocast": dict(width=512, depth=12, batch=64, length=256, autocast=True),
    "vocabulary": dict(width=128, depth=4, batch=32, length=128, words=40_000),
    "validation": dict(width=256, depth=16, batch=16, length=64, validates=1024),
    "kept table": dict(width=256, depth=8, batch=16, length=256, table=1400),
    "fraction": dict(width=256, depth=16, batch=16, length=256, fraction=0.25),
    "accumulation": dict(width=512, depth=24, batch=16, length=128, accumulates=2),
    "images": dict(batch=64, images=224),
}
DEFAULTS = dict(words=1000, long_at=None, autocast=False, validates=0, table=0, fraction=None, accumulates=1, images=0)
job = types.SimpleNamespace(**DEFAULTS | JOBS[sys.argv[1]])
remedy = json.loads(sys.argv[2]) if sys.argv[2:] else {"kind": None}
kind = remedy["kind"]


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        return x + self.down(nn.functional.gelu(self.up(self.norm(x))))


class Language(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(job.words, job.width), nn.Linear(job.width, job.words)
        self.layers = nn.ModuleList(Block(job.width) for _ in range(job.depth))

    def forward(self, words):
        x = self.embedding(words)
        for layer in self.layers:
            x = checkpoint(layer, x, use_reentrant=False) if kind == "checkpointing" else layer(x)
        return self.head(x).flatten(0, 1)


def images():
    stages = [nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.ReLU()) for _ in range(12)]
    return nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), *stages, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def loss_of(length):
    if job.images:
        given = torch.zeros(batch, 3, job.images, job.images, device="cuda")
    else:
        given = torch.zeros(batch, length, dtype=torch.long, device="cuda")
    with torch.autocast("cuda", torch.float16, enabled=job.autocast):
        wanted = torch.zeros(batch * (1 if job.images else length), dtype=torch.long, device="cuda")
        return nn.functional.cross_entropy(model(given), wanted)


if job.fraction and kind != "raise-limit":
    torch.cuda.set_per_process_memory_fraction(job.fraction)
elif job.fraction:
    torch.cuda.set_per_process_memory_fraction(float(remedy["advice"].split()[-3]))
batch = remedy["count"] if kind == "smaller-batch" else job.batch
table = torch.empty(job.table << 20, dtype=torch.uint8, device="cuda")
if kind == "free-holder":
    del globals()[remedy["target"].removeprefix("__main__.")]
with torch.device("cuda"):
    model = (images() if job.images else Language()).to(torch.bfloat16 if kind == "lower-precision" else torch.float32)
if kind == "smaller-optimizer" and remedy["target"] == "Adafactor":
    optimizer = torch.optim.Adafactor(model.parameters())
else:
    optimizer = torch.optim.AdamW(model.parameters(), fused=kind == "smaller-optimizer" or None)
torch.cuda.empty_cache()
torch.cuda.reset_peak_memory_stats()
for step in range(22 if job.long_at else 4):
    optimizer.zero_grad()
    for _ in range(job.accumulates):
        loss_of(getattr(job, "length", 0) * (16 if step == job.long_at else 1)).backward()
    optimizer.step()
if job.validates:
    with torch.set_grad_enabled(kind != "no-grad"):
        loss_of(job.validates)
print(json.dumps(torch.cuda.max_memory_allocated()))
