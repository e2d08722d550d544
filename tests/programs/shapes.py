"""shapes.py NAME...: 400 steps in which memory grows in the ways named, amid much larger churn."""

import collections
import sys
import time

SIZE = 100_000
kept = collections.defaultdict(list)
replay = collections.deque(maxlen=5000)
window = collections.deque(maxlen=20)
text = b""


def leak(step):
    kept["leak"].append(bytearray(SIZE))  # site: leak


def second(step):
    kept["second"].append(bytearray(3 * SIZE))  # site: second


def late(step):
    if step >= 200:
        kept["late"].append(bytearray(SIZE))  # site: late


def periodic(step):
    if step % 20 == 0:
        kept["periodic"].append(bytearray(20 * SIZE))  # site: periodic


def replaced(step):
    global text
    text = text + bytes(SIZE // 2)  # site: replaced


def levels_off(step):
    if step < 100:
        kept["levels_off"].append(bytearray(3 * SIZE))  # site: levels_off


def bounded(step):
    replay.append(bytearray(SIZE))  # site: bounded


def full_window(step):
    window.append(bytearray(SIZE))


def one_time(step):
    if step == 150:
        kept["one_time"].append(bytearray(300 * SIZE))  # site: one_time


def sawtooth(step):
    if step % 80 == 0:
        kept["sawtooth"].clear()
    kept["sawtooth"].append(bytearray(4 * SIZE))  # site: sawtooth


def minor(step):
    kept["minor"].append(bytearray(600))  # site: minor


def main(steps, actions):
    for step in range(steps):
        churn = bytearray(50 * SIZE)
        for action in actions:
            action(step)
        del churn
        time.sleep(0.001)


if sys.argv[1] == "short":
    main(5, [leak])
else:
    main(400, [globals()[name] for name in sys.argv[1:]])
