"""Every step's floats get a reference that nobody gives back. The list that names the newest is innocent."""

import ctypes

for step in range(1000):
    bytearray(100_000)
    scores = [step + index / 7 for index in range(300)]  # site: floats
    for score in scores:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(score))
