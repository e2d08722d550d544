"""Holds the GIL until it reads a byte, then forks with no Python code in between. Prints the warnings."""

import ctypes
import functools
import json
import operator
import os
import warnings

read = functools.partial(ctypes.PyDLL(None).read, 0, ctypes.create_string_buffer(1), 1)
announce = functools.partial(ctypes.PyDLL(None).puts, str(os.getpid()).encode())
flush = functools.partial(ctypes.PyDLL(None).fflush, None)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    *_, child = map(operator.methodcaller("__call__"), [announce, flush, read, os.fork])
if child == 0:
    os._exit(0)
os.waitpid(child, 0)
print(json.dumps([str(warning.message) for warning in caught]))
