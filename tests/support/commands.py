"""Runs programs, leakline among them, and compiles the C ones."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import BINARY, PROGRAMS

# Only there to end a hang; no test depends on being fast.
PATIENCE = 300

Env = Mapping[str, object]


def environment(extra: Env | None = None) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("LEAKLINE_", "PYTEST_"))}
    # Spinning OpenMP threads would starve the tests that run beside them.
    calm = {"OMP_NUM_THREADS": "1", "OMP_WAIT_POLICY": "passive"}
    return inherited | calm | {name: str(value) for name, value in (extra or {}).items()}


@contextlib.contextmanager
def started(command: Sequence[object], env: Env | None = None, **options: Any) -> Iterator[subprocess.Popen[str]]:
    """Starts a command in a process group of its own, and ends whatever is left of that group afterwards."""
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    words = [word if isinstance(word, bytes) else str(word) for word in command]
    with subprocess.Popen(
        words, env=environment(env), start_new_session=True, text=True, errors="replace", **(pipes | options)
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def execute(
    command: Sequence[object], *, status: int | None = 0, env: Env | None = None, input: str = "", **options: Any
) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end and checks its exit status, unless `status` is None."""
    with started(command, env, **options) as process:
        stdout, stderr = process.communicate(input, timeout=PATIENCE)
    assert status in (None, process.returncode), (
        f"{process.args!r} exited with {process.returncode}, not {status}\n{(stdout or '')[-2000:]}\n{stderr[-4000:]}"
    )
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def wait_until(condition: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + PATIENCE / 5
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def compile_c(source: str | Path, output: Path, *flags: object) -> Path:
    """Builds like shipped code: optimised, without frame pointers. A bare name is one in tests/programs."""
    compiler = os.environ.get("CXX", "c++") if str(source).endswith(".cpp") else os.environ.get("CC", "cc")
    common = "-g -O2 -pthread -fomit-frame-pointer -fno-builtin -fno-optimize-sibling-calls".split()
    execute([compiler, *common, "-o", output, PROGRAMS / source, *flags])
    return output


@dataclass
class Run:
    """A traced run that has ended."""

    leakline: "Leakline"
    trace: Path
    returncode: int
    stdout: str
    stderr: str

    def report(self, *flags: object) -> Any:
        return self.leakline.json("report", self.trace, *flags)

    def live(self, at: str = "end") -> Any:
        return self.leakline.json("live", self.trace, "--at", at)

    def reconcile(self, at: str = "end") -> Any:
        return self.leakline.json("reconcile", self.trace, "--at", at)

    def text(self, command: str = "report", *flags: object) -> str:
        return self.leakline(command, self.trace, *flags).stdout

    def printed(self) -> Any:
        """The JSON that the program printed on its last line."""
        return json.loads(self.stdout.splitlines()[-1])


class Leakline:
    """The binary under test, run in `folder`, optionally through the command `prefix`."""

    def __init__(self, folder: Path, prefix: Sequence[object] = (), env: Env | None = None) -> None:
        self.binary, self.folder, self.prefix, self.env = BINARY, folder, list(prefix), dict(env or {})

    def __call__(self, *args: object, env: Env | None = None, **options: Any) -> subprocess.CompletedProcess[str]:
        """`leakline ARGS`; takes the options of `execute`."""
        command = [*self.prefix, self.binary, *args]
        options.setdefault("cwd", self.folder)
        return execute(command, env=self.env | dict(env or {}), **options)

    def json(self, command: str, *args: object, **options: Any) -> Any:
        return json.loads(self(command, "--json", *args, **options).stdout)

    def new_trace(self) -> Path:
        return next(path for n in itertools.count() if not (path := self.folder / f"trace-{n}").exists())

    def run(self, *command: object, flags: Sequence[object] = (), quiet: bool = True, **options: Any) -> Run:
        trace = self.new_trace()
        done = self("run", "-o", trace, *["--quiet"] * quiet, *flags, "--", *command, **options)
        return Run(self, trace, done.returncode, done.stdout, done.stderr)

    def python(self, script: str | Path, *args: object, **options: Any) -> Run:
        """Traces a script with this interpreter. A bare name is one in tests/programs."""
        return self.run(sys.executable, PROGRAMS / script, *args, **options)

    @contextlib.contextmanager
    def start(
        self, *command: object, flags: Sequence[object] = ("--quiet",), env: Env | None = None, **options: Any
    ) -> Iterator[tuple[subprocess.Popen[str], Path]]:
        """Yields a `leakline run` that is under way, with pipes to it, and its trace."""
        trace = self.new_trace()
        words = [*self.prefix, self.binary, "run", "-o", trace, *flags, "--", *command]
        with started(words, self.env | dict(env or {}), cwd=self.folder, **options) as process:
            yield process, trace
