"""What the dashboard adds to a run while it is being watched, and how it bears large runs."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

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
TIMED = """query => {
    const began = performance.now();
    actions.search(query);
    draw();
    document.body.offsetHeight;
    return performance.now() - began;
}"""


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


def _reject(path):
    raise ValueError(f"{path} has no header")


def _with_failures(count):
    return shoal.map(_reject, [f"/data/survey/frame_{number:06}.tif" for number in range(count)])


def _with_stages(count):
    job = range(200)
    for number in range(count):
        job = shoal.map(abs, job, name=f"stage {number}")
    return job


def large_runs():
    from playwright.sync_api import sync_playwright

    print("\n## The page of a large run, against that of a small one, in Chromium\n")
    print("| | to show all, s | to draw again, ms | to search, ms | the scheduler gains, MB |")
    print("|---|---|---|---|---|")
    works = {
        "100 failures": _with_failures(100),
        "100,000 failures": _with_failures(100_000),
        "50 stages": _with_stages(50),
    }
    with sync_playwright() as playwright, _scheduler_in_a_process() as (connection, scheduler):
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for title, job in works.items():
            job.compute(errors="collect", progress=False, dashboard=False)
            before = scheduler.memory_info().rss
            run = job.submit(errors="collect", progress=False)
            run.result()
            with browser.new_page() as page:
                began = time.perf_counter()
                page.goto(connection.dashboard_url)
                page.locator(".title .state").wait_for()
                page.locator("#failures h2", has_text="are here").wait_for(state="detached")
                shown = time.perf_counter() - began
                assert page.evaluate("failureLog.entries.length") == run.progress.failed
                times = [page.evaluate(TIMED, query) for query in ("", "frame_0000")]
            gained = (scheduler.memory_info().rss - before) / 1e6
            print(f"| {title} | {shown:.2f} | {times[0]:.0f} | {times[1]:.0f} | {gained:.1f} |")


@contextmanager
def _scheduler_in_a_process():
    private = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        common = [*private, "--scheduler-file", file := Path(folder, "scheduler.json")]
        roles = [["scheduler", "--port", "0", "--no-dashboard"], ["worker", "--no-nanny"]]
        started = [
            subprocess.Popen([sys.executable, "-m", "dask", *x, *common], stderr=subprocess.DEVNULL)
            for x in roles
        ]
        for process in started:
            stack.callback(process.wait)
            stack.callback(process.kill)
        while not (file.exists() and file.stat().st_size):
            time.sleep(0.1)
        yield stack.enter_context(shoal.connect(file, quiet=True)), psutil.Process(started[0].pid)


BENCHMARKS = [overhead, large_runs]
