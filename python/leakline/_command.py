"""Finds and runs the `leakline` command, which does all the analysis."""

from __future__ import annotations

import json
import os
import re
import shutil
import site
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from . import _shim

HOW_TO_TRACE = """\
leakline: this process is not traced, and tracing cannot begin once it runs.
Start it with `leakline run -- python ...`.
For a notebook, run `python -m leakline install-kernel` and pick that kernel.\
"""


class LeaklineError(RuntimeError):
    pass


def binary() -> str:
    """The command that was installed with this module, even if its environment is not activated."""
    chosen = os.environ.get("LEAKLINE")
    folders = [sysconfig.get_path("scripts"), os.path.join(site.getuserbase(), "bin"), *os.get_exec_path()]
    found = shutil.which(chosen) if chosen else shutil.which("leakline", path=os.pathsep.join(folders))
    if found is None:
        problem = f"LEAKLINE names {chosen}, which is not a program" if chosen else "the command is not on the PATH"
        raise LeaklineError(f"cannot run leakline: {problem}; install the wheel, or set LEAKLINE to the binary")
    return os.path.abspath(found)


def untraced_environment() -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if not name.startswith("LEAKLINE_")}
    preloads = re.split("[ :]", variables.get("LD_PRELOAD", ""))
    variables["LD_PRELOAD"] = ":".join(path for path in preloads if not path.endswith("libleakline.so"))
    return variables


def run(*arguments: str | Path, cwd: Path | None = None) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [binary(), *arguments],
        cwd=cwd,
        env=untraced_environment(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )


def output(*arguments: str | Path) -> str:
    done = run(*arguments)
    if done.returncode:
        raise LeaklineError(done.stderr.strip())
    return done.stdout


def query(*arguments: str | Path) -> Any:
    return json.loads(output(*arguments, "--json"))


def own_trace() -> Path:
    """This process's file, brought up to date."""
    _shim.flush()
    host = re.sub("[^0-9A-Za-z]", "_", os.uname().nodename)
    # A name ends with the starting time, and an earlier image or run may have had the same id.
    files = sorted(Path(_shim.FOLDER).glob(f"{host}-{os.getpid()}-*.leakline"))
    if not files:
        raise LeaklineError(f"this process has no trace in {_shim.FOLDER!r}; it was removed, or recording has stopped")
    return files[-1]
