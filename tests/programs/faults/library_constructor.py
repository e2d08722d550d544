"""An installed library's simple __init__ allocates. Python 3.13 and later put a hidden frame above it."""

import sys
import time
from pathlib import Path

folder = Path("site-packages").resolve()
folder.mkdir()
(folder / "buffers.py").write_text(
    "class Buffer:\n    def __init__(self, size):\n        self.data = bytearray(size)\n"
)
sys.path.insert(0, str(folder))
Buffer, kept = __import__("buffers").Buffer, []
for step in range(300):
    kept.append(Buffer(200_000))  # site: allocates
    time.sleep(0.002)
