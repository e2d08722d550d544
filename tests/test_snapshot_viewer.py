"""The snapshot export, in PyTorch's own browser viewer."""

import base64
import json
import pickle
import re
import sys

import pytest

from support.browser import browser
from support.clients import client

CHURN = """
import sys, torch
kept = []
for step in range(int(sys.argv[2])):
    scratch = torch.empty(1 << 20 if step % 1000 else 30 << 20, dtype=torch.uint8, device=sys.argv[1])
    if step % 5000 == 0:
        kept.append(torch.empty(3 << 20, dtype=torch.uint8, device=sys.argv[1]))
del scratch
torch.cuda.empty_cache()
"""


@pytest.fixture(scope="module")
def view(tmp_path_factory):
    """Opens a snapshot in a view. The viewer's imports from the network become the copy of d3 beside it."""
    folder = tmp_path_factory.mktemp("viewer")
    source = re.sub(r"^import .*|^export ", "", client("memory-viz/MemoryViz.js").read_text(), flags=re.M)
    (folder / "viewer.js").write_text(f"const {{axisLeft, scaleLinear, zoom, zoomIdentity, brushX}} = d3;\n{source}")
    (folder / "d3.js").write_bytes(client("d3/usr/share/nodejs/d3/dist/d3.js").read_bytes())
    with browser(folder / "profile") as page:

        def view(written, name):
            padded = written + b"\0" * (3 - len(written) % 3)
            files = json.dumps([{"name": "snapshot", "base64": base64.b64encode(padded).decode()}])
            scripts = '<script src="d3.js"></script><script src="viewer.js"></script>'
            (folder / "page.html").write_text(f"<body>{scripts}<script>add_local_files({files}, {name!r})</script>")
            page.open(folder / "page.html")
            assert page.problems() == []
            return page

        yield view


def snapshot(machine, *arguments, **options):
    run = machine.run(sys.executable, "-c", CHURN, *arguments, **options)
    machine("export", run.trace, "--format", "snapshot", "-o", "snapshot.pickle")
    return (machine.folder / "snapshot.pickle").read_bytes()


def test_a_long_history_opens(gpu, view):
    written = snapshot(gpu, "cuda", 50_000, flags=["--exact"])
    assert len(pickle.loads(written)["device_traces"][0]) > 150_000
    assert len(view(written, "Active Memory Timeline").each("polygon", "1")) > 10


def test_a_run_on_the_cpu_has_segments(leakline, view):
    page = view(snapshot(leakline, "cpu", 50, flags=["--exact"]), "Active Cached Segment Timeline")
    assert len(page.each("polygon", "1")) >= 50


def test_expandable_segments_are_mapped_and_unmapped(gpu, view):
    written = snapshot(gpu, "cuda", 50, flags=["--exact"], env={"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"})
    loaded, sign = pickle.loads(written), {"segment_map": 1, "segment_unmap": -1}
    changes = [event["size"] * sign[event["action"]] for event in loaded["device_traces"][0] if event["action"] in sign]
    assert min(changes) < 0 < sum(changes) == sum(segment["total_size"] for segment in loaded["segments"])
    assert any("segment_map" in line for line in view(written, "Allocator State History").each("pre"))
