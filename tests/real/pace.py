"""As the program exits, prints the processor time that the second half of its steps took."""

import atexit
import sys
import time

times = []


def step():
    times.append(time.process_time())


@atexit.register
def report():
    if times:
        print("\nwarm", times[-1] - times[len(times) // 2], file=sys.stderr)
