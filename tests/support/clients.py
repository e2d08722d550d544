"""Finds the other tools that scripts/clients.sh has installed."""

import os
import shutil
from pathlib import Path
from unittest import SkipTest


def client(path: str) -> Path:
    installed = Path(os.environ.get("LEAKLINE_TEST_CLIENTS", "/nonexistent"), path)
    found = installed if installed.exists() else shutil.which(installed.name)
    if not found:
        raise SkipTest(f"{path} is not installed; scripts/test installs it where it can")
    return Path(found)
