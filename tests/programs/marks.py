"""The recorder's own entry points, for programs that must also run untraced and on a bare interpreter."""

import ctypes

_process = ctypes.PyDLL(None)


def mark(name):
    if hasattr(_process, "leakline_mark"):
        _process.leakline_mark(name.encode())
