"""Leaks a buffer a step through a generator, a method and a closure, on any Python and with no package."""

import sys

from marks import mark


class Server:
    def __init__(self):
        self.replies = []

    def handle(self, size):
        reply = bytearray(size)  # site: reply
        self.replies.append(reply)


def requests(count):
    scratch = bytearray(300_000)  # site: generator
    for _ in range(count):
        yield len(scratch) // 3


def main():
    server = Server()
    suspended = requests(2)
    next(suspended)
    captured = bytearray(400_000)  # site: cell

    def size_of_captured():
        return len(captured)

    for size in requests(200):
        temporary = bytearray(size_of_captured() // 4)
        server.handle(size)  # site: call
        del temporary
    mark("served")
    [bytearray(500_000) if first else mark("building") for first in (True, False)]  # site: temporary
    print(sys.version_info[1])


main()
