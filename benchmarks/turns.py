"""Runs commands in turns of 50 ms, each stopped while another runs.

A shared machine's speed drifts by tens of percent from one second to the next. Commands that take turns
meet the same drift, so the ratio of their times is steady where that of whole runs is not.
"""

import os
import re
import select
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

TURN_SECONDS = 0.05
# Printed by a workload whose start-up is long and is not timed.
READY = b"loop_ready"


@dataclass
class Run:
    loop_seconds: float
    whole_seconds: float
    peak_mib: float


class Runner:
    def __init__(self, command: list[str], folder: Path) -> None:
        folder.mkdir(parents=True)
        self.command, self.log = command, folder / "output"
        self.turns: list[tuple[float, float]] = []
        self.result: Run | None = None
        with self.log.open("w") as log:
            stopped = ["sh", "-c", 'kill -STOP $$; exec "$@"', "sh", *command]
            self.child = subprocess.Popen(stopped, cwd=folder, stdout=log, stderr=log, start_new_session=True)
        os.waitpid(self.child.pid, os.WUNTRACED)
        self.ended = os.pidfd_open(self.child.pid)

    def take_turn(self, seconds: float) -> None:
        start = time.monotonic()
        os.killpg(self.child.pid, signal.SIGCONT)
        ended = select.select([self.ended], [], [], seconds)[0]
        if not ended:
            os.killpg(self.child.pid, signal.SIGSTOP)
        self.turns.append((start, time.monotonic()))
        if ended:
            self.finish()

    def is_ready(self) -> bool:
        return READY in self.log.read_bytes()

    def own_seconds(self, start: float, end: float) -> float:
        return sum(max(0.0, min(end, last) - max(start, first)) for first, last in self.turns)

    def finish(self) -> None:
        _, self.child.returncode, usage = os.wait4(self.child.pid, 0)
        os.close(self.ended)
        text = self.log.read_text(errors="replace")
        if self.child.returncode:
            sys.exit(f"{' '.join(self.command)} failed:\n{text[-2000:]}")
        whole = self.own_seconds(0, time.monotonic())
        loop = re.search(r"loop_start=([\d.]+) loop_seconds=([\d.]+)", text)
        seconds = self.own_seconds(float(loop[1]), float(loop[1]) + float(loop[2])) if loop else whole
        self.result = Run(seconds, whole, usage.ru_maxrss / 1024)


def run_together(commands: list[list[str]], scratch: Path) -> list[Run]:
    """Each command gets a new folder in `scratch`."""
    runners = [Runner(command, scratch / str(number)) for number, command in enumerate(commands)]
    try:
        while active := [runner for runner in runners if runner.result is None]:
            # The timed loops must overlap, so those that have reached theirs wait for the rest.
            for runner in [runner for runner in active if not runner.is_ready()] or active:
                runner.take_turn(TURN_SECONDS)
    finally:
        for runner in runners:
            if runner.child.returncode is None:
                os.killpg(runner.child.pid, signal.SIGKILL)
    return [runner.result for runner in runners if runner.result]
