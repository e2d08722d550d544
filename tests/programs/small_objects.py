"""small_objects.py kept|lost: leaks only objects that are too small to reach malloc one by one."""

import ctypes
import sys
import time

sessions = {}


def keep(number):
    sessions[number] = (str(number) * 3, number * 0.5)  # site: kept


def lose(number):
    # What a C extension does when it forgets a Py_DECREF.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(str(number) * 9))  # site: lost


def main(leak):
    for step in range(300):
        request = bytearray(100_000)
        for number in range(step * 1000, step * 1000 + 1000):
            leak(number)
        del request
        time.sleep(0.004)


main({"kept": keep, "lost": lose}[sys.argv[1]])
