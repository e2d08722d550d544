"""dying.py kill|segfault: leaks, lets an idle thread allocate once, and dies a second later."""

import ctypes
import os
import resource
import signal
import sys
import threading
import time


def idle():
    held = bytearray(5_000_000)  # site: idle
    threading.Event().wait()
    return held


def main():
    kept = []
    for _ in range(300):
        scratch = bytearray(200_000)
        kept.append(bytearray(len(scratch) // 2))  # site: kept
        time.sleep(0.002)
    threading.Thread(target=idle, daemon=True).start()
    time.sleep(1)
    if sys.argv[1] == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(8)


main()
