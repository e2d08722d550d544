"""Uses all of the leakline module, and prints what it was told."""

import json

import leakline

kept = []


def work():
    leakline.step()
    kept.append(bytearray(1 << 17))  # leaks


leakline.mark("ready")
try:
    with leakline.region("load"):
        table = bytearray(8 << 20)
        raise KeyError
except KeyError:
    del table
for _ in range(30):
    work()
    work()
report = leakline.report()
print(json.dumps({"tracing": leakline.is_tracing(), "report": report}))
