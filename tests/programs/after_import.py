"""Keeps small objects straight after an import, during which sampling is coarse."""

import importlib

kept = [None] * 5000
importlib.import_module("email.message")
bytearray(100_000)
for index in range(len(kept)):
    kept[index] = bytes(47)  # site: kept
