"""Installs and starts the traced Jupyter kernel."""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

from . import _command


def install_kernel(name: str, out: Path | None, prefix: str | None) -> None:
    if importlib.util.find_spec("ipykernel") is None:
        raise _command.LeaklineError(f"{sys.executable} has no ipykernel; run `pip install ipykernel`")
    from jupyter_client.kernelspec import KernelSpecManager

    folder = ["--out", str(out.resolve())] if out else []
    spec = {
        "argv": [sys.executable, "-m", "leakline", "kernel", *folder, "-f", "{connection_file}"],
        "display_name": f"Python ({name})",
        "language": "python",
        # The debugger finds cells by their temporary files.
        "metadata": {"debugger": False},
        "env": {"LEAKLINE": _command.binary()},
    }
    with tempfile.TemporaryDirectory() as staging:
        os.chmod(staging, 0o755)
        Path(staging, "kernel.json").write_text(json.dumps(spec, indent=1))
        where = KernelSpecManager().install_kernel_spec(staging, name, user=prefix is None, prefix=prefix)
    print(f'Installed {where}\nPick the kernel "{spec["display_name"]}", and begin a cell with %%leakline.')


def become_kernel(out: Path | None, arguments: list[str]) -> NoReturn:
    """Replaces this process, so that Jupyter interrupts and watches the kernel itself."""
    if out:
        out.mkdir(parents=True, exist_ok=True)
    preloads = [_command.output("preload").strip(), _command.untraced_environment()["LD_PRELOAD"]]
    os.environ["LD_PRELOAD"] = ":".join(filter(None, preloads))
    os.environ["LEAKLINE_OUT"] = tempfile.mkdtemp(prefix="leakline-notebook-", dir=out)
    os.execv(sys.executable, [sys.executable, "-m", "ipykernel_launcher", "--ext=leakline", *arguments])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m leakline", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    install = commands.add_parser("install-kernel", help="install a Jupyter kernel that traces this Python")
    install.add_argument("--name", default="leakline", help="the kernel's name (default: leakline)")
    install.add_argument("--prefix", help="install under this prefix, in place of your own Jupyter folder")
    kernel = commands.add_parser("kernel", help="be that kernel; Jupyter runs this")
    for command in (install, kernel):
        command.add_argument("--out", type=Path, help="where each session's trace goes (default: the temporary folder)")
    options, others = parser.parse_known_args()
    try:
        if options.command == "kernel":
            become_kernel(options.out, others)
        if others:
            parser.error(f"unrecognized arguments: {' '.join(others)}")
        install_kernel(options.name, options.out, options.prefix)
    except (_command.LeaklineError, OSError, ValueError) as error:
        parser.exit(2, f"leakline: {error}\n")


if __name__ == "__main__":
    main()
