"""A plain leak of small objects, for interpreters started with debugging options."""

import time

kept = []
for step in range(400):
    kept.append([str(n) + "x" for n in range(1000)])  # site: allocates
    time.sleep(0.002)
