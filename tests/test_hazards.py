"""Programs that preloaded profilers tend to break behave as they do untraced; see hazards/README.md."""

import json
import sys

import pytest

from support import ROOT
from support.commands import execute
from support.reports import kept_by

HAZARDS = ROOT / "tests" / "hazards"
CASES = json.loads((HAZARDS / "cases.json").read_text())


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hazards")
    execute(["sh", HAZARDS / "build.sh", folder])
    return folder


@pytest.mark.parametrize("exact", [False, True], ids=["default", "exact"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_hazard(leakline, built, case, exact):
    program, *arguments = case["argv"]
    program = sys.executable if program == "python3" else built / program
    run = leakline.run(program, *arguments, flags=["--exact"] * exact, cwd=built)
    (verdict,) = (line for line in run.stdout.splitlines() if line.startswith("ok"))
    if "skipped" in verdict:
        pytest.skip(verdict)
    assert {process["lost_events"] for process in run.report()["processes"]} == {0}
    if exact and case["keeps"]:
        assert kept_by(run.live(), case["keeps"]["function"]) == case["keeps"]["bytes"]


@pytest.mark.parametrize(("how", "endings"), [("_exit", ["exit 0"]), ("exec", ["exec", "exit 0"])])
def test_an_ending_inside_malloc_is_recorded(leakline, built, how, endings):
    run = leakline.run(built / "inside_malloc", how)
    report = run.report()
    assert (sorted(process["ended"] for process in report["processes"]), report["partial"]) == (endings, False)
    assert kept_by(run.live(), "keep_before_signal") == 123456
