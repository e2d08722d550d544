"""A steady loop's tensors are only counted, and every figure must still be exact."""

import pytest

from support.reports import finding_at, leaks, live_at

PROGRAM, STEPS, QUEUED = "steady_loop.py", 60_000, 5
FIRST, IN_QUEUE = 512, 1024


def figures(report, name):
    space = next(space for space in report["processes"][0]["spaces"] if space["name"] == name)
    return space["allocations"], space["peak_bytes"], space["final_bytes"]


@pytest.mark.parametrize(
    ("ending", "peak", "final"), [("peak", 1000 * FIRST, 0), ("keep", 2 * FIRST, FIRST), ("thread", FIRST, 0)]
)
def test_one_step_that_differs_changes_the_totals_by_just_that(leakline, ending, peak, final):
    report = leakline.python(PROGRAM, "cpu", ending).report()
    assert figures(report, "cpu") == (2 * STEPS, peak + (QUEUED + 1) * IN_QUEUE, final + QUEUED * IN_QUEUE)
    assert report["verdict"] == "no-leak"


def test_a_tensor_that_stays_has_its_line_and_its_holder(gpu):
    live = gpu.python(PROGRAM, "cuda", "keep").live()
    site = live_at(live, PROGRAM, "make", "cuda:0")
    assert (site["bytes"], site["holders"][0]["path"]) == (FIRST, "__main__.kept[*]")


@pytest.mark.parametrize(("ending", "moment", "status"), [("mark", "inside", 0), ("kill", "end", None)])
def test_the_tensors_of_the_step_under_way_are_there(leakline, ending, moment, status):
    live = leakline.python(PROGRAM, "cpu", ending, status=status).live(moment)
    sites = [live_at(live, PROGRAM, tag, "cpu") for tag in ("make", "queued")]
    assert [site["bytes"] for site in sites] == [FIRST, QUEUED * IN_QUEUE]
    assert ending == "kill" or sites[1]["holders"][0]["path"] == "__main__.queue[*]"


def test_a_leak_among_them_is_exact(leakline):
    report = leakline.python(PROGRAM, "cpu", "leak").report()
    assert finding_at(report, PROGRAM, "make", "cpu")["bytes_per_step"] == FIRST
    assert [leak["space"] for leak in leaks(report)].count("cpu") == 1
    assert figures(report, "cpu")[::2] == (2 * STEPS, STEPS * FIRST + QUEUED * IN_QUEUE)
