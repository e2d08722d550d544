"""Recordings that were once misjudged, or were made under load, get their known answers."""

import sys

from support import ROOT
from support.commands import execute
from support.reports import leaks, live_at, near, paths

RECORDINGS = ROOT / "tests" / "recordings"


def test_each_kept_recording_is_judged_right(leakline):
    execute([sys.executable, RECORDINGS / "replay.py", leakline.binary, RECORDINGS / "kept"])


def test_a_mark_has_its_own_census_though_the_next_is_nearer_in_time(leakline):
    live = leakline.json("live", RECORDINGS / "kept" / "exit_just_after_a_mark", "--at", "audited")
    assert paths(live_at(live, "audited.py", "garbage")) == ["<unreachable Knot>.buffer"]


def test_a_full_buffer_is_listed_though_its_line_has_crumbs_that_lived_long(leakline):
    finding = leakline.json("report", RECORDINGS / "kept" / "full_ring_beside_crumbs")["findings"][0]
    assert (finding["kind"], paths(finding)) == ("bounded", ["__main__.ring[*]"])
    assert near(finding["limit_bytes"], 150 * 100_000)


def test_blocks_that_were_freed_at_the_end_do_not_count_again_as_free_space(leakline):
    (heap,) = leakline.json("report", RECORDINGS / "kept" / "freed_as_threads_end")["processes"][0]["spaces"]
    assert near(heap["growth_bytes"], heap["peak_bytes"], 0.1)


def test_a_leak_with_a_line_comes_before_growth_that_nothing_explains(leakline):
    found = leaks(leakline.json("report", RECORDINGS / "kept" / "rss_beside_kept_models"))
    assert (found[0]["space"], found[-1]["kind"]) == ("cuda:0", "unexplained")
