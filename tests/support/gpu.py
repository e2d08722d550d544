"""A GPU to trace programs on: the stand-in of tests/gpu, or the machine's own."""

import fcntl
import hashlib
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple
from unittest import SkipTest

from . import ROOT
from .commands import Env, Leakline, compile_c, execute

STAND_IN = ROOT / "tests" / "gpu"


def stand_in_build() -> Path:
    """$SIMGPU_BUILD, or else a build for this interpreter and these sources, made once."""
    if chosen := os.environ.get("SIMGPU_BUILD"):
        return Path(chosen).resolve()
    sources = [STAND_IN / "build.py", *sorted((STAND_IN / "src").rglob("*.[ch]"))]
    digest = hashlib.sha256(b"".join([sys.prefix.encode(), *map(Path.read_bytes, sources)])).hexdigest()[:12]
    build = ROOT / "target" / f"simgpu-{digest}"
    build.mkdir(parents=True, exist_ok=True)
    with open(build / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (build / "complete").exists():
            execute(["sh", STAND_IN / "build.sh", sys.executable, build])
            (build / "complete").touch()
    return build


def cuda_folders(scratch: Path) -> tuple[list[Path], list[Path]]:
    """Where a real machine has CUDA's headers and libraries: in its toolkit, or else in the wheels that torch uses."""
    home = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve().parents[1]
    homes = [home for home in (home, *home.glob("targets/*")) if (home / "include" / "cuda_runtime_api.h").exists()]
    if homes:
        libraries = [home / name / stubs for home in homes for name in ("lib64", "lib") for stubs in ("", "stubs")]
        return [home / "include" for home in homes], libraries
    for runtime in (path for folder in sys.path for path in Path(folder).glob("nvidia/*/lib/libcudart.so.*[0-9]")):
        if not (scratch / "libcudart.so").exists():
            (scratch / "libcudart.so").symlink_to(runtime)
        # The wheels lack crt/host_defines.h.
        return [runtime.parents[1] / "include", STAND_IN / "src"], [scratch, runtime.parent]
    raise SkipTest("neither a CUDA toolkit nor NVIDIA's runtime wheel was found")


class Entry(NamedTuple):
    """A line of the stand-in's ledger; tests/gpu/README.md explains them."""

    op: str
    api: str
    device: int
    address: str
    bytes: int


class Gpu(Leakline):
    """`Leakline` on a GPU. Options such as `devices=2` set the stand-in's SIMGPU_* variables."""

    def __init__(self, folder: Path, env: Env | None = None, **options: object) -> None:
        self.real = os.environ.get("LEAKLINE_TEST_GPU") == "real"
        if self.real:
            super().__init__(folder, env=env)
            return
        self.build, self.ledgers = stand_in_build(), Path(tempfile.mkdtemp(prefix="ledgers-", dir=folder))
        variables = {f"SIMGPU_{name.upper()}": value for name, value in ({"dir": self.ledgers} | options).items()}
        super().__init__(folder, ["sh", STAND_IN / "run.sh", self.build], variables | dict(env or {}))

    def having(self, env: Env | None = None, **options: object) -> "Gpu":
        """Another, idle machine with these options."""
        return Gpu(self.folder, env, **options)

    def json(self, command: str, *args: object, **options: Any) -> Any:
        if "--" in args:
            return super().json(command, *args, **options)
        # A trace has to read the same where there is no GPU.
        return Leakline(self.folder).json(command, *args, **options)

    def ledger(self, pid: int) -> list[Entry]:
        rows = (line.split() for line in (self.ledgers / f"{pid}.ledger").read_text().splitlines())
        return [Entry(op, api, int(device), address, int(size)) for op, api, device, address, size in rows]

    def compile(self, source: str, *flags: object) -> Path:
        """Builds a C program against CUDA's headers; the caller names the libraries (`-lcudart`, `-lcuda`)."""
        includes, libraries = (
            cuda_folders(self.folder) if self.real else ([self.build / "include"], [self.build / "lib"])
        )
        paths = [f"-I{folder}" for folder in includes] + [f"-L{folder}" for folder in libraries]
        paths += [f"-Wl,-rpath,{folder}" for folder in libraries if folder.name != "stubs"]
        # Without a toolkit there is only the driver's own libcuda.so.1 to link to.
        if not any((folder / "libcuda.so").exists() for folder in libraries):
            flags = tuple("-l:libcuda.so.1" if flag == "-lcuda" else flag for flag in flags)
        return compile_c(source, self.folder / Path(source).stem, *paths, *flags)
