"""`watch`, in a pseudo-terminal and in a pipe, and the warning that `run` gives early."""

import contextlib
import os
import pty
import re
import select
import sys
import termios

import pyte
import pytest

from support import BINARY, PROGRAMS
from support.commands import started, wait_until

SERVER = [sys.executable, PROGRAMS / "views_server.py"]
LEAK = "views_server.py:9"


def test_the_screen_shows_a_leak_while_it_grows(leakline):
    controller, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (30, 110))
    settings, screen = termios.tcgetattr(terminal), pyte.Screen(110, 30)
    stream = pyte.ByteStream(screen)

    def shows(*patterns):
        while select.select([controller], [], [], 0)[0]:
            stream.feed(os.read(controller, 1 << 16))
        return all(re.search(pattern, "\n".join(screen.display)) for pattern in patterns)

    with leakline.start(*SERVER) as (program, trace):
        wait_until(trace.exists)
        command = [BINARY, "watch", trace, "--interval", "0.2"]
        with started(command, {"TERM": "xterm"}, stdin=terminal, stdout=terminal) as watch:
            wait_until(
                lambda: shows(
                    r"LEAK +heap grows 68\.\d KiB per step; .* full in about",
                    r"· running",
                    r"step \d+ · RSS",
                    r"heap +[\d.]+ MiB.*█",
                    rf"{LEAK} +block = bytearray",
                    r"held by __main__\.kept\[\*\]",
                )
            )
            program.communicate()
            wait_until(lambda: shows("· ended", "LEAK"))
            os.write(controller, b"q")
            assert watch.wait() == 0
    assert termios.tcgetattr(terminal) == settings
    os.close(controller)
    os.close(terminal)


def test_without_a_terminal_it_prints_lines_until_the_end(leakline):
    with leakline.start(*SERVER) as (program, trace):
        wait_until(trace.exists)
        with started([BINARY, "watch", trace, "--interval", "0.2"]) as watch:
            lines = []
            wait_until(lambda: lines.append(watch.stdout.readline()) or "held by __main__.kept[*]" in lines[-1])
            assert LEAK in lines[-1]
            assert program.poll() is None
            program.communicate()
            text = "".join(lines) + watch.stdout.read()
            assert watch.wait() == 0
    steps = [int(step.replace(",", "")) for step in re.findall(r"step ([\d,]+):", text)]
    assert steps[0] < steps[-1] == leakline.json("report", trace)["processes"][0]["steps"]
    assert "\x1b" not in text
    assert text.splitlines()[-1].startswith("ended")


def test_nvidia_smi_stands_beside_the_tensors(gpu, leakline):
    run = gpu.python("views_job.py")
    reserved, text = run.printed()["reserved"] >> 20, leakline("watch", run.trace).stdout
    assert re.search(rf"cuda:0 92\.0 MiB, reserved {reserved} MiB, nvidia-smi [\d,]+ MiB", text), text
    assert "cuda:0 grows 1.00 MiB per step; device full in about" in text


@pytest.mark.parametrize(("name", "message"), [("absent", "cannot open the trace"), (__file__, "not a leakline trace")])
def test_what_is_no_trace_gets_one_message(leakline, name, message):
    (line,) = leakline("watch", name, status=2).stderr.splitlines()
    assert message in line


def test_run_warns_once_and_only_of_a_leak(leakline):
    with contextlib.ExitStack() as running:

        def start(*args, flags=()):
            process, trace = running.enter_context(leakline.start(*SERVER, *args, flags=flags))
            wait_until(trace.exists)
            return process

        # The other two start first, so they have had at least as long to speak.
        healthy, quiet, leaky = start("healthy"), start(flags=["--quiet"]), start()
        wait_until(lambda: select.select([leaky.stderr], [], [], 0)[0])
        warning = leaky.stderr.readline()
        assert leaky.poll() is None
        assert warning.startswith("leakline: leak so far: heap grows 68.")
        assert f"{LEAK}, kept at views_server.py:11, held by __main__.kept[*]" in warning
        assert "so far" not in leaky.communicate()[1]
        assert healthy.communicate()[1].lstrip().startswith("NO LEAK")
        assert quiet.communicate()[1] == ""
