"""An unmodified program's leak is found, with its line and its rate."""

import functools
import re
import shutil
import sys

import pytest

from support import EXAMPLES, KIB, MIB, PROGRAMS
from support.commands import Leakline, execute
from support.reports import finding_at, is_at, kept_by, leaks, live_at, near, paths, summary


@pytest.fixture(scope="module")
def training(leakline, gpu):
    @functools.cache
    def run(device, keep, *flags):
        return (gpu if device == "cuda" else leakline).python("training.py", device, keep, flags=flags, quiet=False)

    return run


@pytest.fixture(scope="module")
def leak_c(cc):
    return cc("leak.c")


@pytest.mark.parametrize(("device", "space"), [("cpu", "cpu"), ("cuda", "cuda:0")])
class TestTrainingLoop:
    @pytest.mark.parametrize(("keep", "holder"), [("global", "__main__.outputs[*]"), ("local", "main().kept[*]")])
    def test_kept_outputs_are_a_leak(self, training, device, space, keep, holder):
        report = training(device, keep).report()
        (leak,) = leaks(report)
        assert (report["verdict"], leak["kind"], leak["space"], leak["estimated"]) == ("leak", "leak", space, False)
        assert is_at(leak["site"], "training.py", "forward")
        assert near(leak["bytes_per_step"], 128 * KIB)
        assert paths(leak)[0] == holder
        assert leak["holders"][0]["shapes"][0]["shape"] == "float32[64, 512]"

    def test_the_repaired_loop_is_not(self, training, device, space):
        report = training(device, "nowhere").report()
        assert (report["verdict"], report["partial"], leaks(report)) == ("no-leak", False, [])

    def test_steps_are_inferred(self, training, device, space):
        (process,) = training(device, "nowhere").report()["processes"]
        assert near(process["steps"], 150, 0.02)
        assert process["step_site"]["function"] == "main"

    def test_gradients_belong_to_the_backward_line(self, training, device, space):
        site = live_at(training(device, "nowhere").live(), "training.py", "backward", space)
        assert any(path.endswith(".grad") for path in paths(site))

    def test_no_byte_is_counted_twice(self, training, device, space):
        live = training(device, "global").live()
        sites = [(each["name"], site) for each in live["processes"][0]["spaces"] for site in each["sites"]]
        large = [name for name, site in sites if is_at(site["site"], "training.py", "forward") and site["bytes"] > 9e6]
        assert large == [space]

    def test_it_says_when_memory_runs_out(self, training, device, space):
        report = training(device, "global").report()
        (grown,) = (each for each in report["processes"][0]["spaces"] if each["name"] == space)
        assert grown["fills"] in (["device"] if device == "cuda" else ["RAM", "cgroup limit"])
        if device == "cuda":
            assert near(grown["seconds_until_full"] * grown["leak_bytes_per_second"], (16384 - 350) * MIB)


def test_the_text_report_fits_a_screen_and_leads_with_the_verdict(training):
    run = training("cuda", "local")
    lines = run.stderr.strip().splitlines()
    assert lines[0].startswith("LEAK") and len(lines) <= 40
    for part in ("output = model(batch)", "main().kept[*]", "MiB", "nvidia-smi", run.trace.name):
        assert part in run.stderr
    assert run.stdout == "" and "\x1b" not in run.stderr


def test_native_frames_are_merged_with_python_frames_in_call_order(training):
    stack = finding_at(training("cpu", "global", "--native").report(), "training.py", "forward", "cpu")["stack"]
    functions = [frame["function"] or "" for frame in stack]
    order = [next(n for n, name in enumerate(functions) if re.match(p, name)) for p in ("at::", "forward$", "main$")]
    assert order == sorted(order)


def test_user_code_moves_the_site_into_a_package(training):
    (leak,) = leaks(training("cpu", "global").report("--user-code", "torch"))
    assert leak["site"]["file"].endswith("torch/nn/modules/linear.py")


def test_without_holders_the_line_is_still_found(leakline):
    leak = finding_at(leakline.python("plain_python.py", flags=["--no-holders"]).report(), "plain_python.py", "reply")
    assert leak["is_leak"] and leak["holders"] == []


def test_the_demo_finds_its_planted_leak(leakline):
    report = leakline.python(EXAMPLES / "leaky_training.py", env={"CUDA_VISIBLE_DEVICES": ""}).report()
    leak = leaks(report)[0]
    assert len(report["groups"]) == 1, summary(report)
    assert leak["source"]["text"] == "logits = model(inputs)"
    assert near(leak["bytes_per_step"], 128 * 512 * 4)
    assert paths(leak)[0].startswith("main().history[*]")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_leak_in_dataloader_workers(leakline, method):
    report = leakline.python("loader.py", method, 160).report()
    found = leaks(report)
    assert len({leak["pid"] for leak in found}) == len(found) == 2, summary(report)
    for leak in found:
        assert is_at(leak["site"], "loader.py", "sample")
        assert near(leak["bytes_per_step"], 4 * 64 * KIB), "a worker's step is a batch"
        assert paths(leak)[0].endswith(".seen[*]")


def test_a_c_program_that_leaks_by_malloc(leakline, leak_c):
    report = leakline.run(leak_c, 70_000, 1, 500).report()
    (leak,) = leaks(report)
    assert (leak["site"]["function"], leak["live_bytes"], leak["estimated"]) == ("lose", 500 * 70_000, False)
    assert is_at(leak["site"], "leak.c", "lose")
    assert any(is_at(frame, "leak.c", "call") for frame in leak["stack"])


def test_a_c_program_that_frees_everything(leakline, leak_c):
    assert leakline.run(leak_c, 0, 0, 2000).report()["verdict"] == "no-leak"


def test_tiny_blocks_are_estimated_by_default(leakline, leak_c):
    (leak,) = leaks(leakline.run(leak_c, 48, 2000, 1000).report())
    assert is_at(leak["site"], "leak.c", "lose") and leak["estimated"]
    # About 180 samples at the coarsest, so 30% is four standard deviations.
    assert near(leak["live_bytes"], 48 * 2000 * 1000, 0.3)


def test_tiny_blocks_are_exact_when_asked(leakline, leak_c):
    (leak,) = leaks(leakline.run(leak_c, 48, 100, 500, flags=["--exact"]).report())
    assert (leak["live_bytes"], leak["estimated"]) == (48 * 100 * 500, False)


def test_every_way_of_getting_host_memory(leakline, cc):
    live = leakline.run(cc("families.cpp"), flags=["--exact"]).live()
    expected = {
        "malloc": 1001,
        "calloc": 2002,
        "realloc": 3003,
        "aligned_alloc": 4096,
        "memalign": 5005,
        "new": 6006,
        "large_malloc": 40 * MIB,
        "mmap": MIB,
        "mremap": 3 * MIB,
        "partial_munmap": 4 * MIB,
    }
    assert {name: kept_by(live, f"by_{name}") for name in expected} == expected
    template = live_at(live, "families.cpp", "template")
    assert "grow<double>" in template["site"]["function"] and template["bytes"] == 8000


@pytest.mark.parametrize("how", ["kept", "lost"])
def test_small_python_objects_get_their_true_line(leakline, how):
    report = leakline.python("small_objects.py", how).report()
    leak = finding_at(report, "small_objects.py", how)
    assert leak["is_leak"], summary(report)
    if how == "kept":
        assert paths(leak)[0].startswith("__main__.sessions")
    else:
        assert near(leak["bytes_per_step"], 1000 * sys.getsizeof("123456" * 9), 0.35)
        assert paths(leak) == [], "nothing holds a lost reference"
        assert any((frame["function"] or "").startswith(("unicode_repeat", "PyUnicode_New")) for frame in leak["stack"])


def test_sampling_is_fine_again_straight_after_an_import(leakline):
    live = leakline.python("after_import.py", flags=["--exact"]).live()
    # About 390 samples, so 30% is six standard deviations.
    assert near(live_at(live, "after_import.py", "kept")["bytes"], 5000 * sys.getsizeof(bytes(47)), 0.3)


def test_bare_preload(leakline, leak_c, tmp_path):
    shim = leakline("preload").stdout.strip()
    execute([leak_c, 70_000, 1, 500], env={"LD_PRELOAD": shim, "LEAKLINE_OUT": tmp_path / "trace"})
    report = leakline.json("report", tmp_path / "trace")
    assert finding_at(report, "leak.c", "lose")["live_bytes"] == 500 * 70_000
    assert report["processes"][0]["ended"] == "exit 0"


def test_the_shim_links_against_no_cuda_python_or_torch(leakline):
    needed = execute(["ldd", leakline("preload").stdout.strip()]).stdout
    assert "libc.so" in needed and not re.search(r"lib(cuda|nvidia|python|torch|c10)", needed)


class TestPortability:
    @pytest.fixture
    def preloaded(self, leakline, cc, tmp_path):
        program, trace = cc("leak.c"), tmp_path / "trace"
        execute(
            [program, 70_000, 1, 500], env={"LD_PRELOAD": leakline("preload").stdout.strip(), "LEAKLINE_OUT": trace}
        )
        return program, trace

    def test_a_packed_trace_reads_the_same_without_the_program(self, leakline, preloaded, tmp_path):
        program, trace = preloaded
        leakline("pack", trace)
        before = leakline.json("report", trace)["findings"]
        program.unlink()
        assert leakline.json("report", shutil.move(trace, tmp_path / "elsewhere"))["findings"] == before
        assert is_at(before[0]["site"], "leak.c", "lose")

    def test_another_build_is_never_used_for_symbols(self, leakline, cc, preloaded):
        program, trace = preloaded
        shutil.move(cc("leak.c", "-Dlose=impostor"), program)
        text = leakline("report", trace).stdout
        assert "impostor" not in text and re.search(r"leak\+0x[0-9a-f]+", text)

    def test_source_lines_travel_in_the_trace(self, tmp_path):
        script = shutil.copy(PROGRAMS / "plain_python.py", tmp_path)
        run = Leakline(tmp_path).python(script, env={"PYTHONPATH": PROGRAMS})
        (tmp_path / "plain_python.py").unlink()
        assert "reply = bytearray(size)" in run.text()
