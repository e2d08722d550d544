"""Keeps as many KiB a step as its first argument says, after holding as many MiB as its second."""

import sys


def main():
    kept, ballast = [], bytearray(int(sys.argv[2]) << 20)
    for _ in range(80):
        scratch = bytearray(1 << 17)
        kept.append(bytearray(int(sys.argv[1]) << 10))  # leaks
        sum(scratch)
    return ballast


main()
