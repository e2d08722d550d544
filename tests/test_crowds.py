"""Who holds a crowd of tensors is estimated from samples of their containers."""

import pytest

from support.reports import near

TENSOR = 64 * 4


@pytest.fixture(scope="module")
def run(leakline):
    return leakline.python("crowds.py")


def space_at(run, moment):
    return next(space for space in run.live(moment)["processes"][0]["spaces"] if space["name"] == "cpu")


def test_each_container_gets_its_share(run):
    owners = {owner["path"]: owner["bytes"] for owner in space_at(run, "two")["owners"]}
    assert near(owners["__main__.training"], 120_000 * TENSOR, 0.02), owners
    assert near(owners["__main__.validation"], 60_000 * TENSOR, 0.04), owners


@pytest.mark.parametrize("moment", ["two", "shared"])
def test_no_byte_is_given_away_twice(run, moment):
    space = space_at(run, moment)
    assert sum(owner["bytes"] for owner in space["owners"]) == space["bytes"] == 180_000 * TENSOR


@pytest.mark.parametrize("how", ["own", "same", "views"])
def test_a_mark_searches_the_libraries_if_they_have_any_part_in_the_tensors(leakline, how):
    space = space_at(leakline.python("lent_dataset.py", how), "loaded")
    assert any("linecache.cache" in holder["path"] for site in space["sites"] for holder in site["holders"]), space


def test_the_items_of_a_list_that_is_being_built_are_no_garbage(leakline):
    (site,) = space_at(leakline.python("loaded_records.py"), "halfway")["sites"]
    holder = site["holders"][0]
    assert (holder["path"], holder["bytes"]) == ("<unreachable list>[*][0]", 5_000 * TENSOR)
    assert holder["cause"] != "garbage"
