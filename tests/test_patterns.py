"""Properties of the verdict over the generated programs of tests/patterns, and a slice of tests/corpus. All seeded."""

import runpy
import sys
from random import Random
from textwrap import indent

import pytest

from support import ROOT
from support.commands import execute
from support.reports import leaks, summary

FAMILIES = runpy.run_path(str(ROOT / "tests/patterns/families.py"))
NAMES = [name for name in FAMILIES if name.startswith(("leak_", "healthy_"))]
HEALTHY = [name for name in NAMES if name.startswith("healthy_")]
STEPS = 400

PLAIN = "for step in range(STEPS):\n    one(step)"
# None of these may change a verdict.
REWRITINGS = {
    "renamed": "for epoch in range(STEPS):\n    one(epoch)",
    "while": "step = 0\nwhile step < STEPS:\n    one(step)\n    step += 1",
    "callback": "list(map(one, range(STEPS)))",
    "set-up": f"table = [bytearray(70_000) for _ in range(500) if sum(range(9000))]\n{PLAIN}",
    "pause": f"{PLAIN}\n    time.sleep(1.5 * (step == STEPS * 3 // 4))",
    "thread": f"threading.Thread(target=hum, daemon=True).start()\n{PLAIN}",
    "slower": f"{PLAIN}\n    sum(range(step * 400))",
}
PROGRAM = """\
import random, threading, time
STEPS, rng, planted = {steps}, random.Random(1), []
{before}
def hum():
    while True:
        bytearray(90_000), time.sleep(0.003)
def one(step):
    global kept, seen, log, used, space, last
    scratch = bytearray(100_000), bytearray(80_000), sum(range(50_000))
{each}
{loop}
"""


def judge(leakline, family, loop=PLAIN, extra=""):
    before, each = FAMILIES[family](Random(family), STEPS)
    script = leakline.folder / f"{family}.py"
    script.write_text(PROGRAM.format(steps=STEPS, before=before, each=indent(f"{each}\n{extra}", "    "), loop=loop))
    return leakline.python(script).report()


@pytest.mark.parametrize("rewriting", REWRITINGS)
def test_rewriting_the_loop_changes_no_verdict(leakline, rewriting):
    chance = Random(rewriting)
    for family in [*chance.sample(sorted(set(NAMES) - set(HEALTHY)), 2), *chance.sample(HEALTHY, 2)]:
        report = judge(leakline, family, REWRITINGS[rewriting])
        assert report["verdict"] == ("no-leak" if family in HEALTHY else "leak"), f"{family}: {summary(report)}"


@pytest.mark.parametrize("family", HEALTHY)
def test_twice_the_stated_power_is_found(leakline, family):
    report = judge(leakline, family)
    assert report["verdict"] == "no-leak", summary(report)
    (heap,) = report["processes"][0]["spaces"]
    planted = judge(leakline, family, extra=f"planted.append(bytearray({2 * heap['detectable_bytes_per_step']}))")
    assert [leak["source"]["text"][:7] for leak in leaks(planted)] == ["planted"], summary(planted)


def test_a_slice_of_the_corpus(leakline):
    cases = ["truncated_bptt", "input_saliency", "tensor_keyed_cache", "ema_teacher", "length_curriculum"]
    execute([sys.executable, ROOT / "tests/corpus/score.py", leakline.binary, sys.executable, *cases])
