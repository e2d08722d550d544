"""Checks that only scripts/gpu-check runs, as they take long or are timed. They pass on the stand-in GPU too."""

import sys

from support import PROGRAMS
from support.commands import execute
from support.reports import kept_by, leaks, summary


def untraced(gpu, *args):
    return execute([*gpu.prefix, sys.executable, PROGRAMS / "gpu_jobs.py", *args], env=gpu.env, cwd=gpu.folder).stdout


def is_healthy(gpu, job):
    machine = gpu.having(granule_kib=2048, host_kib_per_block=8, context_growth_kib=64, context_growth_cap_mib=64)
    report = machine.python("gpu_jobs.py", job).report()
    assert report["verdict"] == "no-leak", summary(report)
    return report


def test_same_bits_traced_and_untraced(gpu):
    machine = gpu.having({"CUBLAS_WORKSPACE_CONFIG": ":4096:8"})
    plain = untraced(machine, "bits")
    traced = machine.python("gpu_jobs.py", "bits").stdout
    assert traced == plain, "they differ" if untraced(machine, "bits") == plain else "so do two untraced runs"


def test_healthy_resnet_training(gpu):
    is_healthy(gpu, "resnet")


def test_healthy_text_generation(gpu):
    is_healthy(gpu, "generation")


def test_healthy_pinned_data_loader(gpu):
    processes = is_healthy(gpu, "pinned_loader")["processes"]
    assert any(space["name"] == "pinned" and space["peak_bytes"] for each in processes for space in each["spaces"])


def test_many_small_allocations(gpu):
    run = gpu.having(host_kib_per_block=1).run(gpu.compile("cuda_small.c", "-lcudart"))
    assert kept_by(run.live("held"), "fill", "cuda:0") == 20_000 * 512
    assert not leaks(report := run.report()), summary(report)


def test_overhead_on_a_launch_bound_loop(gpu):
    """A measurement: it fails only if a run does."""
    plain = float(untraced(gpu, "launches"))
    traced, history = gpu.python("gpu_jobs.py", "launches").printed(), float(untraced(gpu, "launches", "history"))
    return (
        f"{plain / 20_000 * 1e6:.2f} us a kernel; leakline {traced / plain:.2f}x, memory history {history / plain:.2f}x"
    )
