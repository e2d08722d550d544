"""Runs CPython's and NumPy's own tests, and PyTorch's operator samples, traced and untraced.

Each part is one test module, or one slice of the operators. Exit 1 if any test's outcome differs, twice running.
"""

from __future__ import annotations

import argparse
import fnmatch
import importlib.util
import os
import signal
import subprocess
import sys
import sysconfig
import tempfile
import xml.etree.ElementTree as xml
from collections.abc import Iterator
from pathlib import Path

RESULTS = "results.xml"
TORCH_SLICES = 16
# VSOCK leads out of a virtual machine, and its test can hang. Where UDP-Lite is missing, its errors end test_socket.
IGNORED = ["--ignore", "*VSOCK*", "--ignore", "*UDPLITE*"]


def parts() -> Iterator[tuple[str, list[str]]]:
    """Each part's name, and the arguments of a Python that writes its outcomes as JUnit XML."""
    for path in sorted(Path(sysconfig.get_path("stdlib"), "test").glob("test_*")):
        yield f"cpython/{path.stem}", ["-m", "test", *IGNORED, "--junit-xml", RESULTS, path.stem]
    pytest = ["-m", "pytest", "-p", "no:cacheprovider", "-c", os.devnull, f"--junit-xml={RESULTS}"]
    spec = importlib.util.find_spec("numpy")
    assert spec and spec.origin, "NumPy is not installed"
    numpy = Path(spec.origin).parent
    for path in sorted(numpy.rglob("test_*.py")):
        name = str(path.relative_to(numpy).with_suffix("")).replace("tests/", "")
        yield f"numpy/{name}", [*pytest, f"--confcutdir={numpy}", "-m", "not slow", str(path)]
    operators = Path(__file__).resolve().with_name("torch_operators.py")
    for index in range(TORCH_SLICES):
        yield f"torch/{index}", [str(operators), RESULTS, str(index), str(TORCH_SLICES)]


def outcomes(prefix: list[str], arguments: list[str], timeout: float) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        command, quiet = [*prefix, sys.executable, *arguments], subprocess.DEVNULL
        # Without a fixed hash seed, the names of some generated tests differ from run to run.
        variables = os.environ | {"PYTHONHASHSEED": "0"}
        with subprocess.Popen(
            command, cwd=folder, env=variables, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True
        ) as process:
            try:
                found = {"(exit status)": str(process.wait(timeout))}
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                return {"(exit status)": "timed out"}
        results = Path(folder, RESULTS)
        for case in xml.parse(results).iter("testcase") if results.exists() else []:
            tags = [child.tag for child in case if child.tag in ("skipped", "failure", "error")]
            found[f"{case.get('classname', '')} {case.get('name')}"] = case.get("digest") or "+".join(tags) or "passed"
        return found


def compare(arguments: list[str], timeout: float) -> tuple[int, set[str]]:
    """How many tests ran, and those whose outcomes differ."""
    plain = outcomes([], arguments, timeout)
    traced = outcomes([os.environ["LEAKLINE"], "run", "--quiet", "-o", "trace", "--"], arguments, timeout)
    if plain == traced == {"(exit status)": "timed out"}:
        return 0, {"it timed out both traced and untraced"}
    different = (name for name in plain | traced if plain.get(name) != traced.get(name))
    return len(plain) - 1, {f"{name}: {plain.get(name)} untraced, {traced.get(name)} traced" for name in different}


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/foreign-suites", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="PART", help="as in cpython/test_os or 'numpy/*'")
    parser.add_argument("--list", action="store_true", help="only name the parts")
    parser.add_argument("--timeout", type=float, default=1200, metavar="SECONDS", help="for one run of one part")
    options = parser.parse_args()
    chosen = [part for part in parts() if any(fnmatch.fnmatch(part[0], pattern) for pattern in options.patterns)]
    if not chosen:
        parser.error("no part has such a name; --list names them")
    if options.list:
        print(*(name for name, _ in chosen), sep="\n")
        return 0
    tests, differences, empty = 0, 0, []
    for name, arguments in chosen:
        count, different = compare(arguments, options.timeout)
        # These suites have flaky tests of their own.
        once = different - compare(arguments, options.timeout)[1] if different else set()
        print(f"{name}: {count} tests, {len(different - once)} differ", flush=True)
        for line in sorted(different):
            print(f"    {line}{' (not on a second try)' * (line in once)}", flush=True)
        tests, differences = tests + count, differences + len(different - once)
        empty += [name] * (count == 0)
    if empty:
        print("no test ran, traced or not, in", *empty)
    print(f"{tests} tests in {len(chosen)} parts, {differences} differences")
    return int(differences > 0 or tests == 0)


if __name__ == "__main__":
    sys.exit(main())
