"""A worker thread holds a buffer while the main thread blocks in join(), until a line arrives."""

import sys
import threading


def serve():
    session = bytearray(3_000_000)  # site: session
    print("ready", flush=True)
    sys.stdin.readline()
    return session


worker = threading.Thread(target=serve)
worker.start()
worker.join()
