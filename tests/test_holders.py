"""The census names the variable that holds the memory, and leaves no mark on the program."""

import collections
import re
import sys

import pytest

from support import MIB, PROGRAMS
from support.reports import live_at, live_sites, paths

TENSOR = 4 << 16

# A tagged line of programs/holders.py, and a path to its memory; `…` stands for a library's internals.
PATHS = {
    "list": "__main__.in_list[*]",
    "tuple": "__main__.in_tuple[…]",
    "dict": "__main__.in_dict['logits']",
    "set": "__main__.in_set…",
    "deque": "__main__.in_deque[*]",
    "queue": "__main__.in_queue…",
    "nested": "__main__.nested[*]['logits']",
    "array": "__main__.array",
    "bytes": "__main__.blob",
    "to numpy": "__main__.bridged…",
    "from numpy": "__main__.borrowed…",
    "view": "__main__.corner",
    "array view": "__main__.array_corner",
    "thread-local": "__main__.per_thread…scratch…",
    "context": "<context>[request]",
    "class attribute": "__main__.Trainer.shared",
    "attribute": "__main__.trainer.best",
    "slot": "__main__.slotted.value",
    "default": "__main__.with_default.__defaults__…",
    "cache": "__main__.cached…",
    "traceback": "__main__.last_error.__traceback__…batch…",
    "generator": "__main__.stream…state…",
    "thread": "waiting().buffer",
    "closure": "__main__.callback…captured…",
    "partial": "__main__.bound.args…",
    "parameter": "__main__.model.weight",
    "buffer": "__main__.model.running",
    "hook": "__main__.model._forward_hooks…",
    "grad": "__main__.model.weight.grad",
    "optimizer": "__main__.optimizer.state[…]['momentum_buffer']",
    "saved": "__main__.loss.grad_fn…",
    "ctx": "__main__.remembered.grad_fn…",
    "cycle": "<unreachable Job>.logits",
    "subclass": "__main__.subclassed",
    "sparse": "__main__.sparse",
    "trap": "__main__.trap[*]",
    "local": "main().local",
}
CAUSES = {
    "list": "reference",
    "view": "view",
    "array view": "view",
    "saved": "autograd-graph",
    "ctx": "autograd-graph",
    "traceback": "traceback",
    "hook": "hook",
    "cache": "cache",
    "cycle": "garbage",
}


@pytest.fixture(scope="module")
def run(gpu):
    # On a machine with a GPU, so that there is a CUDA to leave uninitialised.
    return gpu.python("holders.py")


@pytest.fixture(scope="module")
def held(run):
    live = run.live("held")
    space = {"array": "heap", "bytes": "heap", "from numpy": "heap", "array view": "heap"}
    return lambda tag: live_at(live, "holders.py", tag, space.get(tag, "cpu"))


@pytest.mark.parametrize("tag", PATHS)
def test_path(held, tag):
    pattern = re.escape(PATHS[tag]).replace("…", ".*")
    found = [holder for holder in held(tag)["holders"] if re.fullmatch(pattern, holder["path"])]
    assert found, paths(held(tag))
    assert found[0]["bytes"] >= TENSOR
    assert found[0]["cause"] == CAUSES.get(tag, found[0]["cause"])


def test_the_search_was_complete(run):
    assert not run.live("held")["processes"][0]["census_partial"]


def test_each_alias_is_listed(held):
    assert sorted(paths(held("aliases"))) == ["__main__.first_name[*]", "__main__.second_name[*]"]


def test_length_count_and_shapes(held):
    (holder,) = held("list")["holders"]
    assert (holder["bytes"], holder["count"]) == (3 * TENSOR, 3)
    assert holder["container"] == {"kind": "list", "length": 3, "capacity": None}
    assert holder["shapes"] == [{"shape": "float32[65536]", "count": 3}]


def test_a_view_has_both_sizes(held):
    (holder,) = held("view")["holders"]
    assert (holder["view_bytes"], holder["bytes"]) == (16 * 4, 4 * MIB)


def test_an_array_view_and_its_base_are_one_holder(held):
    assert paths(held("array view")) == ["__main__.array_corner"]


def test_the_census_leaves_no_mark(run):
    assert run.printed() == {
        "user code": [],
        "collections": 0,
        "cuda": False,
        "local freed": True,
        "garbage kept": True,
    }


def test_each_graph_holds_the_bytes_that_torch_says_it_saved(leakline):
    run, claimed = leakline.python("saved_tensors.py"), collections.Counter()
    for site in live_sites(run.live("held"), "cpu"):
        for holder in site["holders"]:
            if holder["cause"] == "autograd-graph":
                claimed[holder["path"]] += holder["bytes"]
    assert claimed == {f"__main__.losses['{name}'].grad_fn": saved for name, saved in run.printed().items()}


def test_a_graph_does_not_claim_new_tensors_at_the_addresses_of_its_old_ones(leakline):
    results = live_at(leakline.python("spent_graph.py").live("held"), "spent_graph.py", "results", "cpu")
    assert [(holder["path"], holder["count"]) for holder in results["holders"]] == [
        ("<unreachable Job>.results[*]", 2000)
    ]


def test_ten_million_objects_give_a_partial_result(leakline):
    run = leakline.python("crowded_heap.py")
    live = run.live("crowded")
    assert run.printed() == 10_000_000 and live["processes"][0]["census_partial"]
    assert paths(live_at(live, "crowded_heap.py", "buffer")) == ["__main__.buffer"]


def test_a_mark_from_outside_while_every_thread_blocks(leakline):
    with leakline.start(sys.executable, PROGRAMS / "idle.py") as (process, trace):
        assert process.stdout.readline() == "ready\n"
        leakline("mark", trace, "idle")
        assert leakline.json("report", trace)["processes"][0]["ended"] == "running"
        live = leakline.json("live", trace, "--at", "idle")
        assert paths(live_at(live, "idle.py", "session")) == ["serve().session"]
        process.communicate("\n")
    assert process.returncode == 0
    assert "no process is running" in leakline("mark", trace, "late", status=2).stderr
