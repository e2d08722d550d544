"""The aarch64 build under qemu-user. scripts/arm-check sets it up and names this file, which CI does not collect."""

import json
import os

import pytest

from support import PROGRAMS, ROOT
from support.commands import execute
from support.reports import finding_at, kept_by, near, paths

HAZARDS = ROOT / "tests" / "hazards"
CASES = [case for case in json.loads((HAZARDS / "cases.json").read_text()) if case["argv"][0] != "python3"]
QEMU = os.environ["ARM_QEMU"]


def leakline(*arguments, **options):
    return execute([QEMU, os.environ["ARM_LEAKLINE"], *arguments], **options).stdout


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hazards")
    execute(["sh", HAZARDS / "build.sh", folder])
    return folder


@pytest.mark.parametrize("exact", [False, True], ids=["default", "exact"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_hazard(built, tmp_path, case, exact):
    command = [QEMU, "-execve", QEMU, *case["argv"]]
    bare = execute(["timeout", "-s", "KILL", "20", *command], cwd=built, status=None)
    if bare.returncode or "skipped" in bare.stdout:
        pytest.skip("the emulator cannot run it even untraced")
    flags = ["--quiet", "-o", tmp_path / "trace", *["--exact"] * exact]
    run = execute([QEMU, os.environ["ARM_LEAKLINE"], "run", *flags, "--", *command], cwd=built, status=None)
    if "qemu_plugin_vcpu_init" in run.stderr:
        pytest.skip("the emulator aborts when the child of a threaded fork starts a thread, as the recorder must")
    assert run.returncode == 0 and any(line.startswith("ok") for line in run.stdout.splitlines()), run.stderr
    if exact and case["keeps"]:
        live = json.loads(leakline("live", tmp_path / "trace", "--json"))
        assert kept_by(live, case["keeps"]["function"]) == case["keeps"]["bytes"]


def test_a_python_leak(tmp_path):
    leakline(
        "run", "--quiet", "-o", tmp_path / "trace", "--", QEMU, os.environ["ARM_PYTHON"], PROGRAMS / "plain_python.py"
    )
    leak = finding_at(json.loads(leakline("report", tmp_path / "trace", "--json")), "plain_python.py", "reply")
    assert leak["is_leak"] and near(leak["bytes_per_step"], 100_000)
    assert paths(leak)[0] == "main().server.replies[*]"
