"""One of 500 threads keeps its buffers."""

import threading
import time

start = threading.Barrier(500)


def work(number):
    mine = []
    start.wait()
    for _ in range(100):
        buffer = bytearray(100_000)  # site: allocates
        scratch = bytearray(70_000)
        if number == 7:
            mine.append(buffer)
        time.sleep(0.05)


threads = [threading.Thread(target=work, args=(number,)) for number in range(500)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
