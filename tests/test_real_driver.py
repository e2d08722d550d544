"""NVIDIA's own libcuda and nvcc, which do this much without a device. scripts/test installs them."""

import json
import os
import re
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from support import PROGRAMS, ROOT
from support.commands import execute

HOOKED = set(
    re.findall(
        r"\bcu[A-Z]\w+", (ROOT / "shim/src/hooks/cuda/table.rs").read_text().split("\nhooks! {")[1].split("}")[0]
    )
)


@pytest.fixture(scope="module")
def toolkit():
    prefix = Path(os.environ.get("LEAKLINE_TEST_CUDA", "/nonexistent"))
    if not (prefix / "cuda-compat" / "libcuda.so.1").exists():
        pytest.skip("NVIDIA's libcuda is not installed; scripts/test gets it with micromamba")
    return prefix


def test_each_look_up_is_wrapped_if_and_only_if_the_function_behind_it_is_in_the_table(leakline, toolkit):
    names = {re.sub(r"(_v\d)?(_ptsz)?$", "", name) for name in HOOKED} | {"cuInit", "cuLaunchKernel"}
    command = [sys.executable, PROGRAMS / "look_ups.py", toolkit / "cuda-compat" / "libcuda.so.1", *sorted(names)]
    real, traced = json.loads(execute(command).stdout), leakline.run(*command).printed()
    assert HOOKED <= set(real.values()), "the table has a function that the driver never hands out"
    behind = defaultdict(set)
    for question, function in real.items():
        if function in HOOKED:
            assert traced[question].startswith("wrapper"), f"{question} gives {function}, unwrapped"
            behind[traced[question]].add(function)
        else:
            assert traced[question] == function, f"{question} gives {function}, which is not in the table"
    assert len(behind) == len(HOOKED) and all(len(functions) == 1 for functions in behind.values()), behind


def test_a_static_runtime_is_handed_the_wrappers_and_behaves_the_same(leakline, toolkit):
    program = leakline.folder / "static"
    execute([toolkit / "bin" / "nvcc", "--cudart", "static", "-o", program, PROGRAMS / "static_runtime.cu", "-ldl"])
    env = {"LD_LIBRARY_PATH": toolkit / "cuda-compat", "CUDA_VISIBLE_DEVICES": ""}
    plain, run = json.loads(execute([program], env=env).stdout), leakline.run(program, env=env)
    assert (plain["wrappers"], run.printed()["error"], run.stderr) == (0, plain["error"], "")
    assert run.printed()["wrappers"] >= 30
