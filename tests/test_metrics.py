"""`leakline metrics`, read by promtool and scraped by a real Prometheus on the loopback interface."""

import contextlib
import json
import re
import sys
import urllib.parse
import urllib.request

from support import EXAMPLES, MIB, PROGRAMS
from support.clients import client
from support.commands import execute, started, wait_until
from support.reports import near

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def value(text, name, **labels):
    lines = [line for line in text.splitlines() if re.match(rf"leakline_{name}\b", line)]
    (line,) = (line for line in lines if all(f'{key}="{wanted}"' in line for key, wanted in labels.items()))
    return float(line.split()[-1])


def test_the_figures_are_torchs(gpu):
    job = gpu.python("views_job.py")
    text, truth = job.text("metrics"), job.printed()
    execute([client("prometheus/usr/bin/promtool"), "check", "metrics"], input=text)
    assert value(text, "live_bytes", space="cuda:0") == value(text, "device_bytes", part="tensors") == truth["end"]
    assert value(text, "peak_bytes", space="cuda:0") == truth["peak"]
    assert value(text, "device_bytes", part="cached") == truth["reserved"] - truth["end"]
    assert value(text, "finding_bytes", space="cuda:0", holder="__main__.kept") == 60 * MIB
    assert [value(text, "verdict", verdict=name) for name in ("leak", "no-leak")] == [1, 0]


def test_a_label_from_the_program_stays_a_label(leakline):
    key = 'a"} 1\nb\\'
    code = f"d = {{{key!r}: []}}\nfor _ in range(300):\n d[{key!r}].append(bytearray(99_000)); sum(range(9999))"
    text = leakline.run(sys.executable, "-c", code).text("metrics")
    execute([client("prometheus/usr/bin/promtool"), "check", "metrics"], input=text)
    assert near(value(text, "finding_bytes"), 300 * 99_000)


@contextlib.contextmanager
def prometheus(folder, target):
    job = {"job_name": "leakline", "scrape_interval": "1s", "static_configs": [{"targets": [target]}]}
    (folder / "config.yml").write_text(json.dumps({"scrape_configs": [job]}))
    flags = ["--config.file=config.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"]
    with started([client("prometheus/usr/bin/prometheus"), *flags], cwd=folder) as server:
        address = next(found[1] for line in server.stderr if (found := re.search(r'Listening on" address=(\S+)', line)))
        next(line for line in server.stderr if "ready to receive" in line)

        def query(expression):
            with DIRECT.open(f"http://{address}/api/v1/query?query={urllib.parse.quote(expression)}") as reply:
                return [float(found["value"][1]) for found in json.load(reply)["data"]["result"]]

        yield query


def test_prometheus_scrapes_a_running_job_and_the_alert_holds(leakline, tmp_path):
    condition = re.search(r"expr: (.*)", (EXAMPLES / "alerts.yml").read_text())[1]
    execute([client("prometheus/usr/bin/promtool"), "check", "rules", EXAMPLES / "alerts.yml"])
    with leakline.start(sys.executable, PROGRAMS / "views_server.py") as (_, trace):
        wait_until(lambda: trace.exists() and any(trace.glob("*.leakline")))
        with started([leakline.binary, "metrics", trace, "--listen", 0]) as server:
            target = re.search(r"http://(127\.0\.0\.1:\d+)/metrics", server.stderr.readline())[1]
            with prometheus(tmp_path, target) as query:
                (first,) = wait_until(lambda: query('leakline_live_bytes{space="heap"}'))
                wait_until(lambda: query(f'leakline_live_bytes{{space="heap"}} > {first + MIB}'))
                # How soon the memory is full depends on the machine.
                assert wait_until(lambda: query(condition.replace("6 * 3600", "1e9")))[0] > 0
                assert query('leakline_finding_bytes{site=~"views_server.py:9.*"}')


def test_a_bad_address_gets_one_message(leakline):
    (message,) = leakline("metrics", leakline.run("true").trace, "--listen", "soon", status=2).stderr.splitlines()
    assert "cannot listen on soon" in message
