#!/usr/bin/env python3
"""Scores `leakline attach` as score.py scores `run`, and takes the same arguments.

Each program's long loops are tripled until they last two seconds, and leakline attaches a third of the way through.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import score

LOOP_LENGTH = r"(range\((?:1, )?|steps=)(\d{3,}|batches)\)"
# Imports take longer than most of these programs, and are no part of their work.
CLOCK = """
import atexit, sys, time, torch, torch._dynamo
start = time.monotonic()
print("begun", file=sys.stderr, flush=True)
atexit.register(lambda: print(time.monotonic() - start, file=sys.stderr))
"""


def diagnose(leakline: str, python: str, program: Path, device: str) -> score.Json:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "clock").mkdir()
        Path(scratch, "clock", "sitecustomize.py").write_text(CLOCK)
        env = os.environ | {"PYTHONPATH": os.pathsep.join([f"{scratch}/clock", os.environ.get("PYTHONPATH", "")])}

        def start() -> subprocess.Popen[str]:
            command = [python, program.name, device]
            return subprocess.Popen(
                command, cwd=scratch, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
            )

        for factor in (3, 9, 27):
            longer = re.sub(LOOP_LENGTH, rf"\1\2 * {factor})", program.read_text())
            Path(scratch, program.name).write_text(longer)
            if (seconds := float(start().communicate()[1].split()[-1])) >= 2:
                break
        with start() as job:
            assert job.stderr and "begun\n" in job.stderr
            time.sleep(seconds / 3)
            attach = [
                leakline,
                "attach",
                str(job.pid),
                "--children",
                "--for",
                "5m",
                "--quiet",
                "-o",
                f"{scratch}/trace",
            ]
            subprocess.run(attach, check=True, timeout=360)
        report = [leakline, "report", f"{scratch}/trace", "--json"]
        return json.loads(subprocess.run(report, check=True, capture_output=True, timeout=60).stdout)


if __name__ == "__main__":
    score.diagnose = diagnose
    sys.exit(score.main())
