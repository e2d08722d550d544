"""The trace outlives a violent death, and stays small in a long run."""

import json
import shutil
import signal
import sys

import pytest

from support import KIB, MIB, PROGRAMS, ROOT
from support.commands import Leakline, execute
from support.reports import finding_at, live_at, near, paths

OVERHEAD = sys.getsizeof(b"")


def size_of(trace):
    return sum(file.stat().st_size for file in trace.iterdir())


@pytest.mark.parametrize(("how", "number"), [("kill", signal.SIGKILL), ("segfault", signal.SIGSEGV)])
def test_a_violent_death(leakline, how, number):
    run = leakline.python("dying.py", how, status=-number, quiet=False)
    report = run.report()
    assert (report["processes"][0]["ended"], report["processes"][0]["oom"]) == (f"signal {number:d}", None)
    leak = finding_at(report, "dying.py", "kept")
    assert leak["is_leak"] and near(leak["bytes_per_step"], 100_000) and paths(leak) == ["main().kept[*]"]
    live = run.live()
    assert near(live_at(live, "dying.py", "kept")["bytes"], 300 * 100_000, 0.02)
    assert near(live_at(live, "dying.py", "idle")["bytes"], 5_000_000, 0.1)
    assert "LEAK" in run.stderr and (number.name in run.stderr or f"signal {number:d}" in run.stderr)


def test_a_death_that_nobody_witnessed_is_partial(leakline, tmp_path):
    env = {"LD_PRELOAD": leakline("preload").stdout.strip(), "LEAKLINE_OUT": tmp_path / "trace"}
    execute([sys.executable, PROGRAMS / "dying.py", "kill"], env=env, status=-signal.SIGKILL)
    report = leakline.json("report", tmp_path / "trace")
    assert (report["verdict"], report["partial"], report["processes"][0]["ended"]) == ("leak", True, "unknown")


def test_a_training_run_killed_at_a_random_moment():
    assert "1 passed" in execute([sys.executable, ROOT / "scripts" / "kill-check", 1]).stdout


def test_folding_keeps_the_peak_the_marks_and_what_lasts(leakline):
    run = leakline.python("spike.py")
    assert size_of(run.trace) < 2 * MIB, "800,000 events would take more"
    assert live_at(run.live("peak"), "spike.py", "spike")["bytes"] == 90_000_000 + OVERHEAD
    marked = run.live("brief")
    assert live_at(marked, "spike.py", "brief")["bytes"] == 2_000_000 + OVERHEAD
    assert live_at(run.live(), "spike.py", "lasting")["bytes"] == 7_000_000 + OVERHEAD
    assert not marked["processes"][0]["approximate"]
    assert run.live("step:100001")["processes"][0]["approximate"]


def test_max_size_caps_the_trace_and_keeps_the_verdict(leakline):
    uncapped, capped = (
        leakline.python("obedient.py", input="1000\n", flags=["--exact", *cap]) for cap in ([], ["--max-size", "100k"])
    )
    assert size_of(capped.trace) <= 100 * KIB < size_of(uncapped.trace)
    leak = finding_at(capped.report(), "obedient.py", "kept")
    assert leak["is_leak"] and near(leak["live_bytes"], 1000 * 70_000)


@pytest.mark.parametrize("flags", [[], ["--max-size", "10M"]], ids=["uncapped", "capped"])
def test_a_steady_run_makes_under_five_file_operations_a_second(leakline, tmp_path, flags):
    strace = shutil.which("strace") or pytest.skip("there is no strace")
    code = "import time\nend = time.time() + 11\nwhile time.time() < end: bytearray(99_000); time.sleep(0.002)"
    watched = [strace, "-f", "-y", "-ttt", "--seccomp-bpf", "-e", "trace=%file,%desc", "-o", tmp_path / "calls"]
    trace = Leakline(tmp_path, watched).run(sys.executable, "-c", code, flags=flags).trace
    calls = [line for line in (tmp_path / "calls").read_text().splitlines() if str(trace) in line]
    start = float(calls[0].split()[1])
    steady = [line for line in calls if start + 4 < float(line.split()[1]) < start + 10]
    # Each of the two tails is enlarged, in five calls, when a record first outgrows it. That may come at any time.
    enlarging = sum(".tail" in line and "statx(" not in line for line in steady)
    assert 0 < len(steady) - enlarging < 5 * 6 and enlarging <= 2 * 2 * 5


def test_endless_code_objects_leave_the_recorder_small_and_flat(leakline):
    untraced = json.loads(execute([sys.executable, PROGRAMS / "endless_code.py"]).stdout)
    run = leakline.python("endless_code.py")
    extra = [with_it - without for with_it, without in zip(run.printed(), untraced)]
    assert max(extra) < 64 * MIB and extra[-1] - extra[-3] < 2 * MIB, extra
    assert live_at(run.live(), "endless_code.py", "after")["bytes"] >= 3_000_000, "later lines are still told apart"
