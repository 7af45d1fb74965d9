"""What surviving costs: checkpoints, shared arrays, streaming, starting and crashing."""

import ctypes
import statistics
import subprocess
import sys
import tempfile
import textwrap
import time
from functools import partial
from pathlib import Path

import psutil

import shoal
from benchmarks.harness import CORES
from benchmarks.harness.measure import watch
from benchmarks.loops import spin, with_joblib

# Each gives `results` for `work` over `items`, with `table` for every call.
LOOPS = {
    "joblib": """
from joblib import Parallel, delayed
results = Parallel(workers, return_as="generator")(delayed(work)(x, table) for x in items)
""",
    "shoal": """
import shoal
shoal.connect("processes", workers=workers)
results = shoal.map(work, items, shared={"table": table}).submit()
""",
}


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def medians(calls, repeats):
    """Time calls in turn, so that a change in the machine's speed falls on all alike."""
    rounds = [[seconds(call) for call in calls] for _ in range(repeats + 1)][1:]
    return map(statistics.median, zip(*rounds, strict=True))


def read_and_spin(number, folder):
    return spin(float(Path(folder, f"{number}.txt").read_text()))


def checkpoints():
    times = [0.01] * (200 * CORES)

    def plain(job, **options):
        assert job.compute(progress=False, **options) == times

    def saving(job):
        with tempfile.TemporaryDirectory(dir=".") as checkpoint:  # /tmp may not be a disk.
            plain(job, checkpoint=checkpoint)

    with tempfile.TemporaryDirectory(dir=".") as folder:
        for number, length in enumerate(times):
            Path(folder, f"{number}.txt").write_text(str(length))
        reading = shoal.map(read_and_spin, range(len(times)), shared={"folder": folder})
        loops = [
            partial(how, x) for x in (shoal.map(spin, times), reading) for how in (plain, saving)
        ]
        theirs, ours, saved, read, checked = medians([lambda: with_joblib(spin, times), *loops], 7)
    print(f"\n## {len(times)} items of 10 ms, with a checkpoint\n")
    print(f"joblib {theirs:.3f} s; shoal {ours:.3f} s; with a checkpoint {saved:.3f} s,", end=" ")
    print(f"{saved / ours - 1:.1%} slower than without.\n")
    print(f"If each reads a file: {read:.3f} s; with a checkpoint {checked:.3f} s,", end=" ")
    print(f"{checked / read - 1:.1%} slower. The checks on files are", end=" ")
    print(f"{checked / read - saved / ours:.1%} of the time.", flush=True)


def shared_array():
    def peak(loop, workers, size):
        script = f"""
import time, numpy
workers, items, table = {workers}, range({2 * workers}), numpy.ones({size} // 8)
def work(x, table):
    total = table.sum()
    time.sleep(0.5)
    return total
{loop}
assert list(results) == [len(table)] * len(items)
"""
        return watch([sys.executable, "-c", script])

    print("\n## A shared array of 500 MB\n")
    print("| extra copies | 2 workers | 8 workers |\n|---|---|---|")
    for name, loop in LOOPS.items():
        copies = [(peak(loop, n, 500_000_000) - peak(loop, n, 8)) / 500e6 - 1 for n in (2, 8)]
        print(f"| {name} | {copies[0]:.2f} | {copies[1]:.2f} |", flush=True)


def streaming():
    def driver_memory(pid):
        try:
            return psutil.Process(pid).memory_info().rss
        except psutil.Error:
            return 0

    print("\n## Streaming 5 GB of results to a reader that takes 10 ms for each 5 MB\n")
    print("| | seconds | the driver's peak MB |\n|---|---|---|")
    for name, loop in LOOPS.items():
        script = f"""
import time, numpy
workers, items, table = {CORES}, range(1000), None
def work(x, table):
    return numpy.full(625_000, x)
{loop}
assert [time.sleep(0.01) or array[-1] for array in results] == list(items)
"""
        start = time.perf_counter()
        peak = watch([sys.executable, "-c", script], driver_memory)
        print(f"| {name} | {time.perf_counter() - start:.1f} | {peak / 1e6:.0f} |", flush=True)


def first_result():
    def start(loop):
        script = f"""
workers, items, table = {CORES}, range(8), None
def work(x, table):
    return x + 1
{loop}
results = iter(results)
print(next(results), flush=True)
list(results)
"""
        began = time.perf_counter()
        with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as process:
            assert process.stdout.readline() == b"1\n"
            return time.perf_counter() - began

    rounds = [[start(loop) for loop in LOOPS.values()] for _ in range(11)]
    theirs, ours = map(statistics.median, zip(*rounds, strict=True))
    print("\n## From starting Python to the first result\n")
    print(f"joblib {theirs:.3f} s; shoal {ours:.3f} s: {theirs / ours:.1f}x.", flush=True)


def crashes():
    def work(x, crashing):
        return ctypes.string_at(0) if crashing and x % 100 == 50 else x

    def ours(crashing):
        job = shoal.map(work, range(1000), shared={"crashing": crashing})
        values = job.compute(errors="collect", progress=False)
        assert sum(isinstance(value, shoal.Failure) for value in values) == 10 * crashing

    def restarts():
        for _ in range(10):  # The least that a process needs to take a function and run this one.
            subprocess.run([sys.executable, "-c", "import cloudpickle, ctypes"], check=True)

    calm, crashed, restarting = medians([lambda: ours(False), lambda: ours(True), restarts], 9)
    script = f"""
import ctypes
workers, items, table = {CORES}, range(1000), None
work = lambda x, table: ctypes.string_at(0) if x % 100 == 50 else x
try:
{textwrap.indent(LOOPS["joblib"], "    ")}
    print(len(list(results)), "results")
except Exception as error:
    print(type(error).__name__)
"""
    theirs = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True
    ).stdout.strip()
    print("\n## Ten crashes among 1,000 quick items\n")
    added = crashed - calm
    print(f"They add {added:.3f} s, which is {added / restarting:.2f} times the", end=" ")
    print(f"{restarting:.3f} s of ten Python restarts. joblib ends with {theirs}.", flush=True)


BENCHMARKS = [checkpoints, shared_array, streaming, first_result, crashes]
