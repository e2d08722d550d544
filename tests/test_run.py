"""`leakline run` stays out of the way between the user and the program."""

import fcntl
import os
import pty
import re
import select
import shutil
import signal
import sys
import termios
from contextlib import contextmanager

import pytest

from support import PROGRAMS
from support.commands import PATIENCE, Leakline, execute
from support.reports import finding_at, kept_by

INTERRUPTED = [sys.executable, PROGRAMS / "interrupted.py"]


@pytest.fixture(scope="module")
def leak_c(cc):
    return cc("leak.c")


def test_streams_and_exit_status_are_the_programs(leakline):
    run = leakline.run("sh", "-c", "cat; echo problem >&2; exit 42", input="question\n", status=42)
    assert (run.stdout, run.stderr) == ("question\n", "problem\n")
    assert "exit 42" in [process["ended"] for process in run.report()["processes"]]


def test_it_dies_of_the_signal_that_the_program_died_of(leakline):
    run = leakline.run("sh", "-c", "kill -TERM $$", status=-signal.SIGTERM)
    assert run.report()["processes"][0]["ended"] == "signal 15"


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1"])
def test_a_signal_sent_to_leakline_alone_is_forwarded_once(leakline, name):
    with leakline.start(*INTERRUPTED) as (process, _):
        process.stdout.readline()
        process.send_signal(signal.Signals[name])
        assert process.communicate(timeout=PATIENCE)[0] == f"received {name}\n"
    assert process.returncode == 5


@contextmanager
def in_a_terminal(leakline, *command, env=None):
    """Yields the run, its keyboard, and a function that reads the screen up to some text, or to its end."""
    keyboard, terminal = pty.openpty()

    def read(until=None):
        screen = b""
        while (until is None or until not in screen) and select.select([keyboard], [], [], PATIENCE)[0]:
            try:
                screen += os.read(keyboard, 65536)
            except OSError:
                break
        return screen.decode()

    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    env = {"TERM": "xterm", "NO_COLOR": ""} | (env or {})
    with leakline.start(
        *command, flags=(), env=env, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0), **streams
    ) as (process, _):
        os.close(terminal)
        yield process, keyboard, read
    os.close(keyboard)


def test_one_ctrl_c_stays_one_and_the_report_follows(leakline):
    with in_a_terminal(leakline, *INTERRUPTED) as (process, keyboard, read):
        assert "ready [True, True, True]" in read(until=b"]")
        os.write(keyboard, b"\x03")
        screen = read()
        assert process.wait(PATIENCE) == 5
    assert "received SIGINT\r\n" in screen
    assert "LEAK" in screen and "kept.append" in screen


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_no_color(leakline, leak_c, no_color, coloured):
    with in_a_terminal(leakline, leak_c, 70_000, 1, 500, env={"NO_COLOR": no_color}) as (_, _, read):
        screen = read()
    assert "LEAK" in screen and bool(re.search(r"\x1b\[[0-9;]+m", screen)) == coloured


def test_the_default_folder_is_private_and_named_in_the_report(tmp_path, leak_c):
    done = Leakline(tmp_path)("run", "--", leak_c, 1, 1, 1)
    (trace,) = tmp_path.iterdir()
    assert trace.name.startswith("leakline-leak-") and trace.name in done.stderr
    assert trace.stat().st_mode & 0o777 == 0o700


def test_an_existing_folder_is_joined_and_its_runs_stay_apart(leakline, leak_c):
    first = leakline.run(leak_c, 70_000, 1, 500)
    before = {file: file.read_bytes() for file in first.trace.iterdir()}
    second = leakline("run", "-o", first.trace, "--", leak_c, 0, 0, 2000)
    assert second.stderr.lstrip().startswith("NO LEAK")
    assert {file: file.read_bytes() for file in before} == before
    report = first.report()
    assert len({process["run"] for process in report["processes"]}) == 2
    assert finding_at(report, "leak.c", "lose")["live_bytes"] == 500 * 70_000


def test_concurrent_runs_in_one_folder(leakline, leak_c, tmp_path):
    command = [leakline.binary, "run", "--quiet", "-o", tmp_path / "trace", "--", leak_c, 70_000, 1, 100]
    execute(["sh", "-c", 'for n in 1 2 3 4 5 6; do "$@" & done; wait', "sh", *command])
    live = leakline.json("live", tmp_path / "trace")
    assert (len(live["processes"]), kept_by(live, "lose")) == (6, 6 * 100 * 70_000)


def test_the_same_pid_on_one_host_and_on_two(leakline, leak_c, tmp_path):
    isolated = ["unshare", "--user", "--map-root-user", "--uts", "--pid", "--fork"]
    if not shutil.which("unshare") or execute([*isolated, "hostname", "a"], status=None).returncode:
        pytest.skip("this system refuses new namespaces")
    for host in ("node-a", "node-a", "node-b"):
        there = Leakline(tmp_path, [*isolated, "sh", "-c", 'hostname "$0" && exec "$@"', host])
        there("run", "--quiet", "-o", "trace", "--", leak_c, 70_000, 1, 100)
    live = leakline.json("live", tmp_path / "trace")
    assert sorted(process["host"] for process in live["processes"]) == ["node-a", "node-a", "node-b"]
    assert kept_by(live, "lose") == 3 * 100 * 70_000


def test_a_command_that_is_not_found(leakline):
    (message,) = leakline("run", "--", "no-such-command", status=127).stderr.splitlines()
    assert "no-such-command" in message and "not found" in message


def test_a_static_program(leakline, cc):
    assert "statically linked" in leakline.run(cc("leak.c", "-static"), 1, 1, 1, quiet=False).stderr


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a file to another user")
def test_a_setuid_program(leakline, cc):
    program = cc("leak.c")
    os.chown(program, 65534, 65534)
    program.chmod(0o4755)
    assert "setuid" in leakline.run(program, 1, 1, 1, quiet=False).stderr


def test_a_folder_that_cannot_be_made(leakline, tmp_path):
    (tmp_path / "file").touch()
    done = leakline("run", "-o", tmp_path / "file" / "trace", "--", "echo", "ran", status=2)
    assert done.stdout == "" and str(tmp_path / "file" / "trace") in done.stderr and "Not a directory" in done.stderr


def test_the_shim_is_not_unpacked_where_others_can_write(leakline, tmp_path):
    (tmp_path / "open").mkdir()
    (tmp_path / "open").chmod(0o777)
    shim = leakline("preload", env={"XDG_CACHE_HOME": tmp_path / "open", "HOME": tmp_path}).stdout.strip()
    assert shim.startswith(f"{tmp_path}/.cache/") and not list((tmp_path / "open").rglob("*.so"))


def test_a_changed_shim_is_replaced(leakline, tmp_path, leak_c):
    env = {"XDG_CACHE_HOME": tmp_path}
    with open(leakline("preload", env=env).stdout.strip(), "r+b") as shim:
        shim.write(b"junk")
    assert kept_by(leakline.run(leak_c, 70_000, 1, 1, env=env).live(), "lose") == 70_000


def test_a_noexec_temporary_folder(mounted, leak_c):
    there, folder = mounted("noexec")
    run = there.run(leak_c, 70_000, 1, 1, env={"TMPDIR": folder, "XDG_CACHE_HOME": folder})
    assert run.stderr == "" and kept_by(run.live(), "lose") == 70_000
