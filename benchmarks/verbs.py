"""Whole pipelines on "local", beside Dask's collections on a cluster of the same cores.

Each peer tries its settings, on one worker with threads and on a worker for each core, at a tenth
of the size. Its two quickest then run at the whole size, and the quicker counts.
"""

import os
import statistics
import tempfile
import time
from contextlib import suppress
from itertools import product

import numpy as np
import psutil

import shoal
from benchmarks._verbs_work import WORK
from benchmarks.harness import CORES, own_peak
from benchmarks.harness.driver import in_new_process, plain_cluster
from benchmarks.harness.measure import tree_memory
from benchmarks.loops import spin

# A call that is quicker than this is repeated, and the median counts.
_REPEATED_UNDER = 25


def timed(name, folder, size, call, *setting):
    """Return the seconds, the summary and our peak. An untimed call on a tenth comes first."""
    work, seconds = WORK[name], []
    for own in (work.size // 10, size, size, size):
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            start, out = time.perf_counter(), f"{scratch}/out"
            answer = call(f"{folder}/{own}", own, out, *setting)
            seconds.append(time.perf_counter() - start)
            if len(seconds) == 4 or (len(seconds) == 2 and seconds[1] > _REPEATED_UNDER):
                peak = own_peak()
                return statistics.median(seconds[1:]), work.summary(answer, out), peak
            del answer


def on_shoal(name, folder, size):
    with shoal.connect("local", quiet=True):
        return timed(name, folder, size, WORK[name].ours)


def on_peer(name, folder, size, setting, processes):
    with plain_cluster(processes):
        return timed(name, folder, size, WORK[name].theirs, setting)


def once_on_shoal(name, folder, size):
    with shoal.connect("local", quiet=True), tempfile.TemporaryDirectory(dir=folder) as scratch:
        WORK[name].ours(f"{folder}/{size}", size, f"{scratch}/out")


def workers_memory(pid):
    time.sleep(0.05)
    with suppress(psutil.Error):
        return sum(tree_memory(worker.pid) for worker in psutil.Process(pid).children())
    return 0


def best_of_peer(name, folder):
    work = WORK[name]

    def run(size, choice):
        return in_new_process(on_peer, name, folder, size, *choice)[0]

    choices = list(product(work.settings, {1, CORES}))
    if len(choices) > 2:
        choices.sort(key=lambda choice: run(work.size // 10, choice)[0])
    return min((*run(work.size, choice), choice) for choice in choices[:2])


def compare(*names):
    """The works have one input, and one peer."""
    work = WORK[names[0]]
    with tempfile.TemporaryDirectory(dir=".") as name:  # /tmp may not be a disk.
        folder, sizes = os.path.abspath(name), (work.size // 10, work.size)
        for size in sizes:
            os.mkdir(f"{folder}/{size}")
            work.prepare(f"{folder}/{size}", size)
        theirs, expected, their_peak, (setting, processes) = best_of_peer(names[0], folder)
        print(f"\n## {work.title}\n\n{work.peer}, with {setting} and {processes} processes:")
        print(f"{theirs:.2f} s, and a driver of {their_peak / 1e6:.0f} MB.\n")
        print("| | seconds | speed against the peer | over a tenth | driver MB | workers' MB |")
        print("|---|---|---|---|---|---|")
        for name in names:
            small, (ours, found, peak) = (
                in_new_process(on_shoal, name, folder, n)[0] for n in sizes
            )
            np.testing.assert_allclose(found, expected, rtol=1e-6)
            least, most = (
                in_new_process(once_on_shoal, name, folder, size, memory=workers_memory)[1] / 1e6
                for size in sizes
            )
            cells = f"{ours:.2f} | {theirs / ours:.2f}x | {ours / small[0]:.1f}x | {peak / 1e6:.0f}"
            print(f"| {name} | {cells} | {least:.0f} to {most:.0f} |", flush=True)


def records():
    compare("records")


def groups():
    compare("groups")


def predictions():
    compare("predictions", "saved")


def tiles():
    compare("tiles")


def wait(seconds):
    time.sleep(seconds)
    return seconds


def limited_steps(items):
    waits = shoal.map(wait, items, max_concurrent=1)
    seconds = []
    with shoal.connect("local", quiet=True):
        shoal.map(spin, items[:20]).map(wait).compute()
        for job in (
            waits,
            shoal.map(spin, items, max_concurrent=1),
            waits.map(spin, max_concurrent=1),
        ):
            start = time.perf_counter()
            assert job.compute() == items
            seconds.append(time.perf_counter() - start)
    return seconds


def overlap():
    (waiting, computing, both), _ = in_new_process(limited_steps, [0.05] * 200)
    print("\n## 200 items that wait 50 ms and compute 50 ms, each step with `max_concurrent=1`\n")
    print("| waiting alone, s | computing alone, s | both, s | over the quicker alone |")
    ratio = both / min(waiting, computing)
    print(f"|---|---|---|---|\n| {waiting:.2f} | {computing:.2f} | {both:.2f} | {ratio:.2f}x |")


BENCHMARKS = [records, groups, predictions, tiles, overlap]
