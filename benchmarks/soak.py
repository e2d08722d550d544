"""Traces a steady training loop that also makes new code objects, and checks the long-run bounds.

usage: soak.py LEAKLINE SECONDS
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MAX_MB_PER_HOUR, MAX_SHIM_MIB = 25, 64


def train(seconds: float) -> None:
    import torch
    from torch import nn

    torch.set_num_threads(1)
    layers = [nn.TransformerEncoderLayer(16, 2, 32, batch_first=True) for _ in range(2)]
    model = nn.Sequential(nn.Embedding(64, 16), *layers, nn.Linear(16, 64))
    optimizer = torch.optim.AdamW(model.parameters())
    end, step = time.monotonic() + seconds, 0
    while time.monotonic() < end:
        tokens = torch.randint(64, (2, 4 + step % 13))
        loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
        optimizer.zero_grad()
        eval(compile("loss * 1", f"<generated {step}>", "eval"), {"loss": loss}).backward()
        optimizer.step()
        step += 1
        time.sleep(0.04)  # As a loop waits for its GPU.


def ask(leakline: str, *arguments: str) -> dict:  # type: ignore[type-arg]
    return dict(json.loads(subprocess.run([leakline, *arguments, "--json"], check=True, capture_output=True).stdout))


def main(leakline: str, seconds: float) -> int:
    with tempfile.TemporaryDirectory() as trace:
        subprocess.run([leakline, "run", "-q", "-o", trace, "--", sys.executable, __file__, str(seconds)], check=True)
        size = sum(file.stat().st_size for file in Path(trace).iterdir()) / 1e6
        report = ask(leakline, "report", trace)
        moments = [f"{seconds / 4}s", f"{seconds / 2}s", "end"]
        sums = [ask(leakline, "reconcile", trace, "--at", moment)["processes"][0] for moment in moments]
    shim = [process["host"]["recorder_bytes"] / 2**20 for process in sums]
    per_hour = size * 3600 / seconds
    print(f"{report['processes'][0]['steps']} steps, verdict {report['verdict']}")
    print(f"trace: {size:.2f} MB, {per_hour:.1f} MB an hour")
    print("shim at a quarter, half and the end:", ", ".join(f"{mib:.1f} MiB" for mib in shim))
    return int(report["verdict"] != "no-leak" or per_hour > MAX_MB_PER_HOUR or max(shim) > MAX_SHIM_MIB)


if __name__ == "__main__":
    if len(sys.argv) == 2:
        train(float(sys.argv[1]))
    else:
        sys.exit(main(sys.argv[1], float(sys.argv[2])))
