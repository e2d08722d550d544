"""Compares `leakline reconcile` with torch's own counters and, on the stand-in GPU, with its ledger."""

from collections.abc import Sequence
from typing import Any

from .commands import Run
from .gpu import Entry, Gpu

PARTS = ("tensor_bytes", "cached_bytes", "library_bytes", "context_bytes")


def by_the_ledger(entries: Sequence[Entry], device: int) -> dict[str, int]:
    """What a process holds on the device with this NVML index: in all, in libraries, and outside any allocation."""
    signs = {"context": 1, "pad": 1, "context_end": -1, "unpad": -1}
    context, blocks = 0, {}
    for entry in (entry for entry in entries if entry.device == device):
        context += signs.get(entry.op, 0) * entry.bytes
        if entry.op in ("alloc", "free"):
            api, size = blocks.get(entry.address, (entry.api, 0))
            blocks[entry.address] = (api, size + (entry.bytes if entry.op == "alloc" else -entry.bytes))
            if not blocks[entry.address][1]:
                del blocks[entry.address]
    libraries = sum(size for api, size in blocks.values() if api.startswith(("cublas", "cudnn", "cuMemAlloc")))
    total = context + sum(size for _, size in blocks.values())
    return {"nvml_bytes": total, "library_bytes": libraries, "context_bytes": context}


def compare(gpu: Gpu, run: Run, caching: bool = True, nvml_indices: Sequence[int] = (0, 1)) -> None:
    """Checks a run of programs/accounting.py at each of its marks and at the end."""
    for moment, counted in run.printed().items():
        (process,) = (process for process in run.reconcile(moment)["processes"] if process["devices"])
        assert len(process["devices"]) == len(counted["devices"])
        for ordinal, (device, torch) in enumerate(zip(process["devices"], counted["devices"])):
            expected: dict[str, Any] = {"name": f"cuda:{ordinal}"}
            if torch["uuid"]:
                expected["uuid"] = "GPU-" + torch["uuid"]
            if caching:
                expected |= {"tensor_bytes": torch["allocated"], "cached_bytes": torch["reserved"] - torch["allocated"]}
            if not gpu.real:
                entries = gpu.ledger(process["pid"])[: counted["ledger_lines"]]
                expected |= by_the_ledger(entries, nvml_indices[ordinal]) | {"nvml_index": nvml_indices[ordinal]}
            if not caching:
                expected["cached_bytes"] = 0
            found = {name: device[name] for name in expected}
            assert found == expected, f"at {moment}: {found} is not {expected}"
            if device["nvml_bytes"] is None:
                assert gpu.real and device["note"], f"at {moment}: NVML's figure is missing"
            else:
                assert device["nvml_bytes"] == sum(device[part] for part in PARTS), f"at {moment}: {device}"
