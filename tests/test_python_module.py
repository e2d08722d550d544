"""python/leakline inside a program, traced and not."""

import json
import sys

import pytest

from support import BINARY, KIB, MIB, PROGRAMS, ROOT
from support.commands import execute

MODULE = {"PYTHONPATH": ROOT / "python", "LEAKLINE": BINARY}


@pytest.fixture(scope="module")
def run(leakline):
    return leakline.python("marked.py", env=MODULE)


def heap_at(run, moment):
    [process] = run.live(moment)["processes"]
    return next(space["bytes"] for space in process["spaces"] if space["name"] == "heap")


def test_steps_and_marks_are_the_programs_own(run):
    [process] = [process for process in run.report()["processes"] if process["marks"]]
    assert process["steps"] == 60
    assert process["marks"] == {"ready": 1, "load.start": 1, "load.end": 1, "report": 1}


def test_a_region_ends_on_an_exception_too(run):
    assert heap_at(run, "load.end") - heap_at(run, "load.start") == pytest.approx(8 * MIB, abs=MIB)


def test_report_diagnoses_the_running_process(run):
    told = run.printed()
    [process], [leak] = told["report"]["processes"], told["report"]["groups"]
    assert told["tracing"] and process["ended"] == "running"
    assert leak["bytes_per_step"] == pytest.approx(128 * KIB, rel=0.05)
    assert leak["holders"][0]["path"] == "__main__.kept[*]"
    assert "LEAK" in run.stderr and "kept.append(bytearray(1 << 17))" in run.stderr


def test_untraced_it_only_says_how_to_trace(tmp_path):
    done = execute([sys.executable, PROGRAMS / "marked.py"], env=MODULE, cwd=tmp_path)
    assert json.loads(done.stdout) == {"tracing": False, "report": None}
    assert "leakline run -- python" in done.stderr
    assert not list(tmp_path.iterdir())


def test_a_missing_command_is_named(leakline):
    run = leakline.python("marked.py", env=MODULE | {"LEAKLINE": "/no/such/leakline"}, status=1)
    assert "LEAKLINE names /no/such/leakline, which is not a program" in run.stderr
