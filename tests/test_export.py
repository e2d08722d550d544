"""Each export, read back by its real reader, against what PyTorch itself counted."""

import collections
import pickle
import re
import shutil

import duckdb
import pytest
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

from support import MIB, ROOT
from support.commands import execute


@pytest.fixture(scope="module")
def job(gpu):
    return gpu.python("views_job.py")


@pytest.fixture
def export(job, leakline, tmp_path):
    def export(format, *flags, traces=(job.trace,)):
        leakline("export", *traces, "--format", format, "-o", tmp_path / format, *flags)
        return tmp_path / format

    return export


@pytest.mark.parametrize("moment", ["end", "peak"])
def test_folded_stacks_add_up(job, export, moment):
    totals, truth = collections.Counter(), job.printed()
    for line in export("folded", "--at", moment).read_text().splitlines():
        stack, size = line.rsplit(" ", 1)
        frames = stack.split(";")
        totals[frames[1]] += int(size)
        totals[frames[1], frames[-1]] += int(size)
    assert totals["cuda:0"] == truth[moment]
    assert totals["cuda:0", f"views_job.py:{truth['lines']['leak']} in step"] == 60 * MIB
    for space in job.live(moment)["processes"][0]["spaces"]:
        assert totals[space["name"]] == space["bytes"]


def test_pprof_reads_bytes_in_use_and_allocated(job, export):
    assert shutil.which("go"), "this test needs Go, for `go tool pprof`"
    profile, truth = export("pprof"), job.printed()

    def by_line(index, space="cuda:0"):
        flags = ["-top", "-lines", "-nodefraction=0", "-symbolize=none", f"-sample_index={index}", "-unit=B"]
        text = execute(["go", "tool", "pprof", *flags, f"-tagfocus=space={space}", profile]).stdout
        total = int(re.search(r"accounting for (\d+)", text)[1])
        return total, {
            int(line): int(flat) for flat, line in re.findall(r"^ *(\d+)B? .*views_job.py:(\d+)", text, re.M)
        }

    total, lines = by_line("inuse_space")
    assert (total, lines[truth["lines"]["leak"]]) == (truth["end"], 60 * MIB)
    total, lines = by_line("alloc_space")
    assert (total, lines[truth["lines"]["scratch"]]) == (truth["allocated"], 60 * 8 * MIB)
    assert by_line("alloc_objects")[0] == truth["allocations"]
    heap = next(space for space in job.live()["processes"][0]["spaces"] if space["name"] == "heap")
    assert by_line("inuse_space", "heap")[0] == heap["bytes"]


def test_perfettos_schema_reads_counters_and_marks(job, export):
    written, truth = export("perfetto").read_bytes(), job.printed()
    trace = Trace.FromString(written)
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == len(written), "some field is not in the schema"
    tracks, counters, marks = {}, collections.defaultdict(list), []
    for packet in trace.packet:
        event = packet.track_event
        if packet.HasField("track_descriptor"):
            tracks[packet.track_descriptor.uuid] = packet.track_descriptor
        elif event.type == TrackEvent.TYPE_COUNTER:
            assert tracks[event.track_uuid].HasField("counter")
            counters[tracks[event.track_uuid].name].append((packet.timestamp, event.counter_value))
        else:
            assert event.type == TrackEvent.TYPE_INSTANT
            marks.append((packet.timestamp, event.name))
    assert counters["cuda:0"][-1][1] == truth["end"]
    assert max(value for _, value in counters["cuda:0 highest"]) == truth["peak"]
    assert counters["cuda:0 reserved"][-1][1] == truth["reserved"]
    assert counters[f"cuda:0 at views_job.py:{truth['lines']['leak']} in step"][-1][1] == 60 * MIB
    ((when, name),) = marks
    assert (name, [value for time, value in counters["cuda:0"] if time <= when][-1]) == ("half", (32 + 30) * MIB)


def test_memory_viz_reads_the_snapshot(job, export):
    from torch.cuda import _memory_viz

    snapshot, truth = pickle.loads(export("snapshot").read_bytes()), job.printed()
    summary = _memory_viz.segsum(snapshot)
    assert f"total_reserved: {truth['reserved'] / MIB:.1f}MiB" in summary
    assert f"total_allocated: {truth['end'] / MIB:.1f}MiB" in summary
    stacks = [line.rsplit(" ", 1) for line in _memory_viz.memory(snapshot, format_flamegraph=str).splitlines()]
    assert sum(int(size) for stack, size in stacks if ";active_allocated;" in stack) == truth["end"]
    assert sum(int(size) for stack, size in stacks if stack.endswith(f":{truth['lines']['leak']}:step")) == 60 * MIB
    assert "cudaMalloc" in _memory_viz.trace(snapshot)
    sign = {"alloc": 1, "free_completed": -1}
    assert sum(event["size"] * sign.get(event["action"], 0) for event in snapshot["device_traces"][0]) == truth["end"]


def test_duckdb_reads_every_table(job, export):
    folder, truth = export("parquet"), job.printed()

    def ask(query):
        return duckdb.sql(re.sub(r"(FROM|JOIN) (\w+)", rf"\1 '{folder}/\2.parquet'", query)).fetchall()

    sums = "sum(final_bytes), sum(peak_bytes), sum(allocated_bytes), sum(allocated_count)"
    assert ask(f"SELECT {sums} FROM usage WHERE space = 'cuda:0'") == [
        (truth["end"], truth["peak"], truth["allocated"], truth["allocations"])
    ]
    assert ask("""SELECT line, sum(weight) FROM allocations JOIN stacks USING (process, stack)
                  WHERE space = 'cuda:0' AND freed_ns IS NULL AND depth = 0 GROUP BY line ORDER BY line""") == [
        (truth["lines"]["leak"], 60 * MIB),
        (truth["lines"]["weights"], 32 * MIB),
    ]
    gauges = dict(ask("SELECT gauge, max(bytes) FROM gauges WHERE space = 'cuda:0' GROUP BY gauge"))
    assert (gauges["highest"], gauges["reserved"]) == (truth["peak"], truth["reserved"])
    assert ask("SELECT name FROM marks") == [("half",)]
    assert ask("SELECT pid, rank, steps FROM processes") == [(job.report()["processes"][0]["pid"], None, 60)]

    manual = (ROOT / "docs" / "views.md").read_text()
    for table in folder.iterdir():
        documented = re.search(rf"^\| `{table.stem}` \|.*", manual, re.M)[0]
        assert all(f"`{column}`" in documented for column in duckdb.read_parquet(str(table)).columns), table


def test_the_manuals_query_compares_ranks(gpu, export):
    ranks = [gpu.python("views_job.py", env={"RANK": rank}) for rank in range(3)]
    folder = export("parquet", traces=[run.trace for run in ranks])
    query = re.search(r"```sql\n(.*?)```", (ROOT / "docs" / "views.md").read_text(), re.S)[1]
    rows = duckdb.sql(query.replace("'tables/", f"'{folder}/")).fetchall()
    ((file, line, count, median, worst, worst_rank),) = rows
    assert (file.endswith("views_job.py"), line) == (True, ranks[0].printed()["lines"]["leak"])
    assert (count, worst_rank, worst) == (3, 2, median * 1.5)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["folded", "-o", "x", "--space", "cuda:7"], "no space `cuda:7`; it has cuda:0"),
        (["pprof", "-o", "x", "--pid", "0"], "no such process"),
        (["pprof", "-o", "x", "--at", "never"], "its marks are: half"),
        (["perfetto", "-o", "x", "--at", "peak"], "leave out --at"),
        (["snapshot", "-o", "x", "--space", "heap"], "try --format pprof"),
        (["parquet", "-o", "-"], "give -o a folder"),
        (["folded", "-o", "missing/x"], "cannot write missing/x"),
    ],
)
def test_bad_requests_get_one_message(job, leakline, flags, message):
    (line,) = leakline("export", job.trace, "--format", *flags, status=2).stderr.splitlines()
    assert message in line
    assert not (leakline.folder / "x").exists()


def test_bash_reads_the_completions(leakline):
    script = leakline("completions", "bash").stdout
    ask = 'COMP_WORDS=(leakline export --format p); COMP_CWORD=3; _leakline leakline p --format; echo "${COMPREPLY[@]}"'
    assert execute(["bash"], input=f"{script}\n{ask}").stdout.split() == ["perfetto", "pprof", "parquet"]
