"""Parses records and keeps some of each batch. Every 100 steps it waits, as for a checkpoint."""

import json
import time

BATCH = json.dumps([{"id": n, "text": f"word {n}" * 8} for n in range(5000)])
SUMMARY = json.dumps([{"t": f"word {n}" * 8, "m": [[j] for j in range(20)]} for n in range(50)])


def main():
    kept = []
    for step in range(600):
        batch = json.loads(BATCH)
        buffer = bytearray(100_000)
        kept.append({"page": batch[0], "rest": json.loads(SUMMARY)})  # site: allocates
        if step % 100 == 99 and step < 590:
            time.sleep(0.5)


main()
