"""What the dashboard adds to a run while it is being watched."""

import json
import subprocess
import sys
import urllib.request

import shoal
from benchmarks.harness import CORES
from benchmarks.loops import spin
from benchmarks.resilience import medians

# Asks for what the page asks for, as often.
WATCHER = """
import json, sys, time, urllib.request
get = lambda tail: json.load(urllib.request.urlopen(f"{sys.argv[1]}/{tail}"))
while True:
    for run in get("runs.json")[-1:]:
        if run["state"] == "running":
            get(f"runs/{run['id']}.json")
    time.sleep(0.7)
"""


def overhead():
    print("\n## A run with its dashboard being watched, against one with dashboard=False\n")
    print("| | without, s | with, s | added |\n|---|---|---|---|")
    works = {
        f"{300 * CORES} items of 10 ms": (spin, [0.01] * (300 * CORES)),
        "5 million trivial items": (abs, range(5_000_000)),
    }
    for target in ("processes", "local"):
        with shoal.connect(target, dashboard=True, quiet=True) as connection:
            url = connection.dashboard_url
            with subprocess.Popen([sys.executable, "-c", WATCHER, url]) as watcher:
                try:
                    for title, (function, items) in works.items():
                        without, shown = _time_both(shoal.map(function, items), len(items), url)
                        cells = f"{without:.3f} | {shown:.3f} | {100 * (shown / without - 1):.1f}%"
                        print(f'| {title}, "{target}" | {cells} |', flush=True)
                finally:
                    watcher.kill()


def _time_both(job, count, url):
    def compute(dashboard):
        return lambda: job.compute(dashboard=dashboard, progress=False)

    times = medians([compute(False), compute(True)], 9)
    assert json.load(urllib.request.urlopen(f"{url}/runs.json"))[-1]["done"] == count
    return times


BENCHMARKS = [overhead]
