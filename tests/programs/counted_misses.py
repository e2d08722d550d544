"""A handler whose calls show only when it misses its cache. 100 of its 1,200 calls miss."""

import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor

CALLER, KEYS = sys.argv[1:]
random.seed(1)
REQUESTS = [random.randrange(99) if KEYS == "known" else call // 12 for call in range(1200)]
# The last key comes late, so that the misses span the run.
REQUESTS[1150] = 99
cache = {}


def work():
    bytearray(200_000)
    until = time.thread_time() + 0.002
    while time.thread_time() < until:
        pass


def handle(call):
    work()
    key = REQUESTS[call]
    if key not in cache:
        cache[key] = bytearray(1 << 20)  # site: miss


call = 0
with ThreadPoolExecutor(1) as pool:
    while call < 1200:
        pool.submit(handle, call).result() if CALLER == "pool" else handle(call)
        call += 1
bytearray(200_000)
sum(range(20_000_000))
