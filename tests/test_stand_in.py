"""The other tests take the stand-in GPU's ledger as the truth, so it is tested too."""

import sys

from support.commands import execute
from support.gpu import STAND_IN


def test_its_lifetime_rules_and_options(gpu):
    results = execute([sys.executable, STAND_IN / "selftest.py", gpu.build]).stdout.splitlines()
    assert results and all(line.startswith("ok") for line in results)
