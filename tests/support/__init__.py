"""What the end-to-end tests share. It needs only the standard library, so that scripts/gpu-check can use it too."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / "tests" / "programs"
EXAMPLES = ROOT / "examples"
BINARY = Path(os.environ.get("LEAKLINE") or ROOT / "target" / "release" / "leakline").resolve()

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
