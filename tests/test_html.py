"""`report --html`, in headless Chromium."""

import pytest

from support import MIB
from support.browser import browser as start_browser

BYTES = "+e.dataset.bytes"
MARKUP = "</script><img src=x onerror=document.title='run'><!--"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with start_browser(tmp_path_factory.mktemp("chromium")) as browser:
        yield browser


@pytest.fixture(scope="module")
def job(gpu):
    run = gpu.python("views_job.py")
    run.text("report", "--html", run.trace / "report.html")
    return run


@pytest.fixture
def show(browser):
    """Opens a page, and checks afterwards that nothing went wrong in it and that it fetched nothing."""

    def show(run, **options):
        page = run.trace / "report.html"
        if not page.exists():
            run.text("report", "--html", page)
        assert page.stat().st_size < 5_000_000
        browser.open(page, **options)
        return browser

    yield show
    assert browser.problems() == []
    assert len(browser.seen("Network.requestWillBeSent")) == 1


def test_it_leads_with_the_verdict_and_the_finding(job, show):
    page = show(job)
    assert page.each("h1")[0].startswith("LEAK cuda:0 grows 1.00 MiB per step")
    (finding,) = page.each(".finding")
    for part in ("60.0 MiB of cuda:0", "__main__.kept[*]", "float32[1, 262144]", job.report()["findings"][0]["advice"]):
        assert part in finding
    assert page.each(".finding .here")[0].startswith(f"{job.printed()['lines']['leak']}")
    assert page.each(".finding .here")[0].endswith("# leak")
    assert page.each(".finding canvas", "e.width > 0") == [True]
    assert page.each("pre.text") == [job.text()]


def test_its_figures_are_the_programs(job, show):
    page, truth = show(job), job.printed()
    assert sum(page.each(".sites td:nth-child(3) .figure", BYTES)) == truth["peak"]
    assert sum(page.each(".sites td:nth-child(4) .figure", BYTES)) == truth["end"]
    total, tensors, cached, *rest = page.each(".sum:first-of-type .figure", BYTES)
    assert (tensors, tensors + cached) == (truth["end"], truth["reserved"])
    assert total == tensors + cached + sum(rest) == job.reconcile()["processes"][0]["devices"][0]["nvml_bytes"]
    assert "reserved" in page.each(".legend")[0]
    assert page.js("data.processes[0].marks.map(mark => mark[1])") == ["half"]


def test_selecting_a_stretch_shows_what_grew(job, show):
    page = show(job)
    assert "after warm-up" in page.each(".grew h3")[0]
    assert page.each(".grew .figure", BYTES)[0] == page.each(".boxes .figure", BYTES)[0] > 40 * MIB
    page.js("""{
        const {times, steps} = data.processes[0], [from, to] = document.querySelectorAll('.timeline input');
        [from.value, to.value] = [20, 40].map(step => times[steps.indexOf(step)] + 1e-7);
        to.dispatchEvent(new Event('change'));
    }""")
    page.settle()
    assert "in the selection" in page.each(".grew h3")[0]
    assert f"views_job.py:{job.printed()['lines']['leak']}" in page.each(".grew tr")[0]
    # One line and the total: the scratch tensor, which comes and goes, is not growth.
    leak, total = page.each(".grew .figure", BYTES)
    assert 18 * MIB <= leak == total <= 20 * MIB


def test_the_timeline_zooms_by_mouse_and_by_keyboard(job, show):
    page = show(job)

    def stretch():
        return page.js("(({min, max}) => [min, max])([...charts.keys()].at(-1).scales.x)")

    start, end = stretch()
    page.drag(".chart .u-over", 0.5, 0.75)
    assert stretch() == pytest.approx([(start + end) / 2, end - (end - start) / 4], abs=(end - start) / 100)
    page.focus(".chart")
    page.press("0", "+", "ArrowRight", "ArrowRight", "ArrowRight")
    assert stretch() == pytest.approx([(start + end) / 2, end])


def test_the_flame_graph_and_the_table_work_by_keyboard(job, show):
    page = show(job)
    page.focus(".flame button", "At the peak")
    page.press("Enter")
    assert page.each(".boxes .figure", BYTES)[0] == job.printed()["peak"]
    page.press("Tab", "Tab", *"in step")
    assert page.each(".found-bytes .figure", BYTES) == [(60 + 8) * MIB]
    assert len(page.each(".boxes .found")) == 2
    page.focus(".boxes button", f":{job.printed()['lines']['weights']}")
    page.press("Enter")
    assert page.each(".boxes .figure", BYTES) == [job.printed()["peak"], 32 * MIB]
    page.focus("th button", "At the end")
    page.press("Enter", "Enter")
    assert page.each(".sites td:nth-child(4) .figure", BYTES) == [0, 32 * MIB, 60 * MIB]


def test_library_frames_fold(leakline, show, tmp_path):
    script = tmp_path / "copies.py"
    script.write_text("import copy\nkept = []\nfor _ in range(100):\n    kept += copy.deepcopy([bytearray(1 << 18)])\n")
    page = show(leakline.python(script))

    def in_library():
        return [name for name in page.each(".boxes span:first-child") if name.startswith("copy.py")]

    (folded,) = in_library()
    assert folded.endswith("in deepcopy …")
    page.each(".flame [type=checkbox]", "e.click()")
    assert any(name.endswith("in _deepcopy_list") for name in in_library())


def test_it_follows_the_systems_theme(job, show):
    def brightness(page):
        return page.js("+getComputedStyle(document.body).backgroundColor.match(/\\d+/)")

    assert brightness(show(job)) > 200
    page = show(job, scheme="dark")
    assert brightness(page) < 50
    page.focus(".theme")
    page.press("Enter")
    assert brightness(page) > 200


def test_names_from_the_program_stay_text(leakline, show, tmp_path):
    script = tmp_path / "<b onclick=x>.py"
    script.write_text(
        f"import ctypes\nkept = {{{MARKUP!r}: []}}\nfor step in range(100):\n"
        f"    kept[{MARKUP!r}].append(bytearray(1 << 18))\nctypes.PyDLL(None).leakline_mark({MARKUP.encode()!r})\n"
    )
    page = show(leakline.python(script))
    assert MARKUP in page.each(".finding .here")[0]
    assert page.each(".finding .place") == ["<b onclick=x>.py:4"]
    assert page.each("img, [onclick]") == []
    assert page.js("document.title").startswith("LEAK")


def test_a_large_job_still_makes_a_small_file(leakline, show, tmp_path):
    lines = "".join(f"    slots[{n}] = bytearray(70_000 + (step * {n} % 97) * 64)\n" for n in range(110))
    (tmp_path / "wide.py").write_text(
        "import os\nfor _ in range(17):\n    if os.fork() == 0:\n        break\n    os.wait()\n"
        f"slots = {{}}\nfor step in range(200):\n{lines}"
    )
    run = leakline.python(tmp_path / "wide.py")
    page = show(run)
    shown = len(page.each("select option"))
    assert f"and {len(run.report()['processes']) - shown} more" in page.each("nav")[0]
    page.each("select", "(e.selectedIndex = 1, e.dispatchEvent(new Event('change')))")
    assert len(page.each(".timeline canvas")) == 1


def test_a_program_that_does_nothing_has_a_page(leakline, show):
    assert show(leakline.run("true")).each("h1")[0].startswith("TOO SHORT")
