"""A gevent pool answers 1,200 requests in four seconds, and keeps each body."""

import gevent.pool

SEEN = []


def handle(request):
    SEEN.append(bytearray(100_000))  # site: allocates
    gevent.sleep(0.03)


list(gevent.pool.Pool(10).imap_unordered(handle, range(1200)))
