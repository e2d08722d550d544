"""The loop's only allocating line is a generator expression."""

import time


def main():
    history = []
    for step in range(300):
        history.extend({"id": str(step * 1000 + n)} for n in range(300))  # site: allocates
        time.sleep(0.005)


main()
