"""Runs new code objects without end, and prints its anonymous RSS after each round of them."""

import json

readings = []
for round in range(6):
    for number in range(round * 25_000, (round + 1) * 25_000):
        exec(compile("\n" * (number % 50) + "buffer = bytes(70_000)", f"<generated {number}>", "exec"), {})
    status = dict(line.split(":") for line in open("/proc/self/status"))
    readings.append(int(status["RssAnon"].split()[0]) * 1024)
after = bytearray(3_000_000)  # site: after
print(json.dumps(readings))
