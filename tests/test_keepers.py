"""The statement that keeps the memory, the container that grows, and what dropping it frees."""

import sys
import sysconfig

import pytest

from support import MIB, PROGRAMS
from support.reports import is_at, leaks, near, summary

# The keeper, and whether its storing statement must have been observed.
WAYS = {
    "append": ("__main__.kept", True),
    "key": ("__main__.table", False),
    "add": ("__main__.bag", False),
    "attribute": ("__main__.bus._items", True),
    "helper": ("__main__.helped", True),
    "alias": ("__main__.aliased", True),
    "rebuilt": ("__main__.bus.rebuilt", False),
    "heap": ("__main__.ranked", True),
    "queue": ("__main__.jobs.queue", False),
    "hook": ("__main__.idle._forward_hooks", False),
    "total": ("__main__.bus.total", False),
    "weak": ("__main__.strong", True),
}


def top_holders(run):
    report = run.report()
    assert leaks(report), summary(report)
    return leaks(report)[0]["holders"]


@pytest.mark.parametrize("way", WAYS)
def test_the_storing_line_and_what_dropping_frees(gpu, way):
    run, (keeper, is_observed) = gpu.python("keeping.py", way), WAYS[way]
    (holder,) = top_holders(run)
    assert holder["keeper"] == keeper
    assert holder["kept_at"] and is_at(holder["kept_at"], "keeping.py", way), holder
    assert holder["kept_at_observed"] or not is_observed
    assert near(holder["frees_bytes"], run.printed(), 0.1)
    if way == "attribute":
        assert holder["owner"] == "Bus._items" and near(holder["items_per_step"], 1, 0.15)
        assert [frame["function"] for frame in holder["kept_from"]] == ["step", "main"]
        assert "kept at    keeping.py:" in run.text()
    if way == "total":
        assert not holder["kept_at_observed"] and "(inferred)" in run.text()


def test_two_holders_must_both_go(gpu):
    run = gpu.python("keeping.py", "both")
    holders = top_holders(run)
    assert {holder["keeper"] for holder in holders} == {"__main__.first", "__main__.second"}
    assert [holder["frees_bytes"] for holder in holders] == [0, 0]
    assert "must both go" in run.text()


def test_whole_models_are_blamed_on_the_list_that_keeps_them(gpu):
    run = gpu.python("faults/folds.py")
    holder = top_holders(run)[0]
    assert (holder["keeper"], holder["container"]["length"]) == ("__main__.CALLBACKS", 3)
    assert is_at(holder["kept_at"], "faults/folds.py", "keeps")
    assert near(holder["frees_bytes"], 3 * 128 * MIB, 0.1)


def test_a_graph_holds_its_leaves_and_the_report_says_what_survived(gpu):
    (process,) = gpu.python("faults/deleted_model.py").report()["processes"]
    ((name, size),) = process["survived_empty_cache"]["holders"]
    assert name == "__main__.loss" and near(size, 2 * 6 * 16 * MIB)


def test_a_pack_hooks_cycle_is_explained(leakline):
    leak = leaks(leakline.python("faults/pack_hook.py").report())[0]
    assert leak["holders"][0]["cause"] == "native-cycle"
    assert "detach()" in leak["known_cause"]["advice"]


@pytest.fixture
def with_extension(leakline, cc, tmp_path):
    include, package = sysconfig.get_path("include"), tmp_path / "site-packages/pooled"
    package.mkdir(parents=True)
    cc("pooled.c", "-shared", "-fPIC", "-g0", f"-I{include}").rename(package / "pooled.so")
    return lambda program: leakline.run(sys.executable, PROGRAMS / program, env={"PYTHONPATH": package})


def test_an_iterator_is_inferred_where_nothing_else_owns_what_it_makes(with_extension):
    run = with_extension("read_ahead.py")
    (leak,) = leaks(run.report())
    assert is_at(leak["site"], "read_ahead.py", "advances") and near(leak["live_bytes"], 200 * MIB // 4, 0.1)
    assert [(held["path"], held["inferred_from"], held["frees_bytes"]) for held in leak["holders"]] == [
        ("rows", "iterator", None)
    ]
    assert "read_next" in run.text()


def test_another_librarys_thread_does_not_work_for_backward(with_extension):
    (leak,) = leaks(with_extension("prefetching.py").report())
    assert is_at(leak["site"], "prefetching.py", "asks") and near(leak["live_bytes"], 200 * MIB // 4, 0.1)


def test_a_pools_threads_work_for_the_call_that_woke_them_and_its_objects_are_inferred(with_extension):
    run = with_extension("pool_results.py")
    (leak,) = leaks(run.report())
    holder = leak["holders"][0]
    assert is_at(leak["site"], "pool_results.py", "asks") and near(leak["live_bytes"], 200 * MIB // 4, 0.1)
    assert (holder["keeper"], holder["inferred_from"]) == ("__main__.results", "Result")
    assert is_at(holder["kept_at"], "pool_results.py", "keeps")
    assert "missing free" not in run.text()
