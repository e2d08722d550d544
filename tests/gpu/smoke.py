"""Checks PyTorch on the stand-in GPU.

run.sh OUTDIR PYTHON smoke.py          in the allocator mode that the environment selects
run.sh OUTDIR PYTHON smoke.py --all    once per mode, each in a process of its own
"""

import ctypes
import gc
import os
import subprocess
import sys
import tempfile
from pathlib import Path

MIB = 1 << 20
MODES = {
    "default": {},
    "expandable segments": {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
    "cudaMallocAsync": {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"},
    "no caching": {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
    "two devices": {"SIMGPU_DEVICES": "2"},
    "two of three devices, reordered": {"SIMGPU_DEVICES": "3", "CUDA_VISIBLE_DEVICES": "2,0"},
}

if sys.argv[1:] == ["--all"]:
    for mode, settings in MODES.items():
        print(f"== {mode}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([sys.executable, __file__], check=True, env={**os.environ, **settings, "SIMGPU_DIR": folder})
    sys.exit()

import torch
from torch import nn

CACHING = not os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING")
SIGNS = {"context": 1, "alloc": 1, "context_end": -1, "free": -1}


def gpu_of(device):
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return int(visible.split(",")[device]) if visible else device


def ledger(device=0, signs=SIGNS, api=""):
    """The balance of this process's ledger on one device."""
    lines = Path(os.environ["SIMGPU_DIR"], f"{os.getpid()}.ledger").read_text().splitlines()
    return sum(
        signs.get(op, 0) * int(size)
        for op, name, gpu, _, size in map(str.split, lines)
        if int(gpu) == gpu_of(device) and name.startswith(api)
    )


def smi(query, device=0):
    command = ["nvidia-smi", f"--id={gpu_of(device)}", query, "--format=csv,noheader,nounits"]
    return [line.split(", ") for line in subprocess.check_output(command, text=True).splitlines()]


def smi_processes(device=0):
    return {int(pid): int(mib) for pid, mib in smi("--query-compute-apps=pid,used_memory", device)}


def smi_used(device=0):
    return int(smi("--query-gpu=memory.used", device)[0][0])


def settle():
    gc.collect()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()


def assert_ledger_matches(device=0):
    held = ledger(device)
    assert smi_processes(device)[os.getpid()] == held // MIB
    available, total = torch.cuda.mem_get_info(device)
    assert total - available == held
    if CACHING:
        outside_torch = 300 * MIB + ledger(device, api="cublas")
        assert held - outside_torch == torch.cuda.memory_reserved(device)


def train(model, batch):
    optimizer = torch.optim.Adam(model.cuda().parameters())
    for _ in range(2):
        optimizer.zero_grad()
        output = model(batch.cuda())
        (output[0] if isinstance(output, tuple) else output).square().mean().backward()
        optimizer.step()
    assert all(p.grad.is_cuda and p.grad.shape == p.shape for p in model.parameters())
    assert_ledger_matches()


def check_available():
    assert torch.cuda.is_available()
    assert torch.cuda.get_device_name(0) == "SimGPU"
    torch.cuda.synchronize()
    assert ledger() == 300 * MIB


def check_allocate_and_free():
    before = ledger()
    tensor = torch.empty(160 * MIB, dtype=torch.uint8, device="cuda")
    assert ledger() - before == 160 * MIB
    assert_ledger_matches()
    del tensor
    settle()
    assert ledger() == before


def check_smi_follows_empty_cache():
    before = smi_used()
    tensor = torch.zeros(320 * MIB, dtype=torch.uint8, device="cuda")
    assert smi_used() == before + 320
    del tensor
    assert smi_used() == before + (320 if CACHING else 0)
    torch.cuda.empty_cache()
    assert smi_used() == before


def check_linear_training():
    train(nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 10)), torch.randn(64, 256))
    assert ledger(api="cublas") in (8 * MIB, 16 * MIB)  # the backward thread has its own handle


def check_transformer_layer():
    train(nn.TransformerEncoderLayer(128, 4, 256, batch_first=True), torch.randn(8, 32, 128))


def check_convolution():
    train(nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.MaxPool2d(2)), torch.randn(4, 3, 32, 32))


def check_recurrent_layers():
    train(nn.LSTM(16, 32, num_layers=2, bidirectional=True, dropout=0.1), torch.randn(5, 4, 16))
    train(nn.GRU(16, 32), torch.randn(5, 4, 16))


def check_pinned_copy():
    pinned = {"host_alloc": 1, "host_free": -1}
    before = ledger(signs=pinned)
    source = torch.arange(MIB, dtype=torch.int32).pin_memory()
    assert source.is_pinned() and not torch.ones(4).is_pinned()
    assert ledger(signs=pinned) - before == 4 * MIB
    stream, done = torch.cuda.Stream(), torch.cuda.Event()
    with torch.cuda.stream(stream):
        copy = source.to("cuda", non_blocking=True)
        done.record()
    done.synchronize()
    assert torch.equal(copy.cpu(), source)


def check_stale_bytes_are_not_sizes():
    stale = [torch.full((128,), 1 << 30, dtype=torch.int32).cuda() for _ in range(64)]
    del stale
    assert torch.zeros(100, device="cuda").nonzero().numel() == 0


def check_out_of_memory():
    before = ledger()
    try:
        torch.empty(torch.cuda.mem_get_info()[0] + 64 * MIB, dtype=torch.uint8, device="cuda")
    except RuntimeError as error:
        # Without its caching allocator, PyTorch passes on the plain CUDA error.
        assert isinstance(error, torch.OutOfMemoryError) if CACHING else "out of memory" in str(error)
    else:
        raise AssertionError("an allocation larger than the device succeeded")
    settle()
    assert ledger() == before
    torch.ones(8, device="cuda")


def check_other_devices():
    count = torch.cuda.device_count()
    assert len({smi("--query-gpu=uuid", device)[0][0] for device in range(count)}) == count
    for device in range(1, count):
        assert ledger(device) == 0
        source = torch.arange(1000.0)
        moved = source.cuda().to(f"cuda:{device}")
        assert torch.equal(moved.cpu(), source)
        assert_ledger_matches(device)


def check_dead_process_stops_counting():
    code = (
        "import ctypes, sys; cuda = ctypes.CDLL('libcuda.so.1'); cuda.cuInit(0);"
        "cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0);"
        "print(flush=True); sys.stdin.read()"
    )
    before = smi_used()
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        assert smi_processes()[child.pid] == 300 and smi_used() == before + 300
        child.kill()
    assert child.pid not in smi_processes() and smi_used() == before


def check_nvml():
    nvml, device, memory = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p(), (ctypes.c_uint64 * 3)()
    assert nvml.nvmlInit_v2() == 0
    assert nvml.nvmlDeviceGetHandleByIndex_v2(gpu_of(0), ctypes.byref(device)) == 0
    assert nvml.nvmlDeviceGetMemoryInfo(device, memory) == 0
    assert memory[2] == ledger()


for name, check in list(globals().items()):
    if name.startswith("check_"):
        check()
        settle()
        print("ok", name[len("check_") :].replace("_", " "), flush=True)
