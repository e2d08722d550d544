"""Runs a slice of the operator samples that PyTorch's own tests use, forward and backward, and writes a digest of each.

Wheels carry these samples, but not the test files. Arguments: the XML file to write, the slice, the number of slices.
"""

from __future__ import annotations

import hashlib
import importlib
import sys
import xml.etree.ElementTree as xml
from typing import Any

import torch


def digest(operator: Any) -> str:
    found = hashlib.sha256()
    torch.manual_seed(0)
    for sample in operator.sample_inputs("cpu", torch.float32, requires_grad=operator.supports_autograd):
        try:
            result = operator(sample.input, *sample.args, **sample.kwargs)
            if isinstance(result, torch.Tensor) and result.requires_grad:
                result = result, torch.autograd.grad(result, sample.input, torch.ones_like(result), allow_unused=True)
            found.update(repr(result).encode() if not operator.has_nondeterministic_output else b"ran")
        except Exception as error:
            found.update(type(error).__name__.encode())
    return found.hexdigest()[:12]


def main(results: str, index: str, slices: str) -> None:
    operators = importlib.import_module("torch.testing._internal.common_methods_invocations").op_db
    # This fills new memory, which some operators return unwritten.
    torch.use_deterministic_algorithms(True, warn_only=True)
    suite = xml.Element("testsuite")
    for operator in operators[int(index) :: int(slices)]:
        if operator.supports_dtype(torch.float32, "cpu"):
            xml.SubElement(suite, "testcase", name=operator.full_name, digest=digest(operator))
    xml.ElementTree(suite).write(results)


if __name__ == "__main__":
    main(*sys.argv[1:])
