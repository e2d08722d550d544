"""Picks things out of leakline's JSON, and finds the lines that tests expect in it."""

import re
from pathlib import Path
from typing import Any

from . import PROGRAMS


def line_of(program: str | Path, tag: str) -> int:
    """The line of a program that ends in the comment `site: TAG`."""
    lines = (PROGRAMS / program).read_text().splitlines()
    (number,) = (n for n, text in enumerate(lines, 1) if re.search(rf"site: {re.escape(tag)}( \*/)?$", text))
    return number


def is_at(frame: Any, program: str | Path, tag: str) -> bool:
    return Path(frame["file"] or "").name == Path(program).name and frame["line"] == line_of(program, tag)


def leaks(report: Any) -> list[Any]:
    return [finding for finding in report["findings"] if finding["is_leak"]]


def summary(report: Any) -> str:
    """For assertion messages."""
    fields = ("kind", "space", "site", "live_bytes", "bytes_per_step")
    return "\n".join([report["verdict"], *(str([found[name] for name in fields]) for found in report["findings"])])


def finding_at(report: Any, program: str | Path, tag: str, space: str | None = None) -> Any:
    """The first, and so the gravest, finding at a tagged line."""
    found = [f for f in report["findings"] if is_at(f["site"], program, tag) and space in (None, f["space"])]
    assert found, f"nothing was found at {program}:{line_of(program, tag)} ({tag})\n{summary(report)}"
    return found[0]


def live_sites(live: Any, space: str | None = None) -> list[Any]:
    spaces = [each for process in live["processes"] for each in process["spaces"] if space in (None, each["name"])]
    return [site for each in spaces for site in each["sites"]]


def live_at(live: Any, program: str | Path, tag: str, space: str | None = None) -> Any:
    """The largest live site at a tagged line."""
    found = [site for site in live_sites(live, space) if is_at(site["site"], program, tag)]
    assert found, f"nothing is alive at {program}:{line_of(program, tag)} ({tag})"
    return max(found, key=lambda site: site["bytes"])


def kept_by(live: Any, function: str, space: str | None = None) -> int:
    """The live bytes that a native function allocated."""
    sites = live_sites(live, space)
    return sum(site["bytes"] for site in sites if (site["site"]["function"] or "").split("(")[0] == function)


def paths(site: Any) -> list[str]:
    return [holder["path"] for holder in site["holders"]]


def near(value: float | None, expected: float, share: float = 0.05) -> bool:
    return value is not None and abs(value - expected) <= share * expected
