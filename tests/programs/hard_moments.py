"""Asks for a census at moments when the interpreter is in an unusual state. Prints whether gc is still on."""

import ctypes
import gc
import importlib
import json
import sys

with_gil, without_gil = ctypes.PyDLL(None).leakline_inspect, ctypes.CDLL(None).leakline_inspect
kept = [bytearray(200_000) for _ in range(20)]  # site: kept


class Inspects:
    def __del__(self):
        with_gil(b"finalizer")


def returns():
    """Python 3.11.0 frees `large`, which unmaps it, and runs the finalizer while this frame is still linked."""
    large = bytes(50_000_000)  # noqa: F841
    last = Inspects()  # noqa: F841


def finalizer():
    returns()


def subinterpreter():
    module = importlib.import_module("_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters")
    module.destroy(module.create())
    without_gil(b"subinterpreter")


def no_memory():
    import _testcapi

    for allowed in range(12):
        try:
            _testcapi.set_nomemory(allowed)
            with_gil(b"no_memory")
        except (MemoryError, ctypes.ArgumentError):
            pass
        finally:
            _testcapi.remove_mem_hooks()


def recursion_limit():
    try:
        recursion_limit()
    except RecursionError:
        with_gil(b"recursion_limit")


for moment in sys.argv[1:]:
    globals()[moment]()
print(json.dumps(gc.isenabled()))
