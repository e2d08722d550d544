"""A trace of each format version opens whole. The figures are those of tests/golden/program.py, by construction."""

from pathlib import Path

import pytest

VERSIONS = sorted(path for path in (Path(__file__).parent / "golden").iterdir() if path.name.startswith("v"))


@pytest.mark.parametrize("trace", VERSIONS, ids=lambda path: path.name)
def test_it_gives_the_same_diagnosis(leakline, trace):
    report = leakline.json("report", trace)
    leak, process = report["findings"][0], report["processes"][0]
    assert (report["verdict"], report["partial"], process["ended"]) == ("leak", False, "exit 0")
    assert (leak["space"], leak["site"]["line"], leak["bytes_per_step"]) == ("cuda:0", 9, 65536)
    assert leak["holders"][0]["path"] == "__main__.history[*]"
    assert process["marks"] == {"empty_cache": 1, "oom": 1}
    assert process["devices"][0]["context_bytes"] == 300 << 20
