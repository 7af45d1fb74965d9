"""Stages with data between them, beside plain Dask, and checkpoints beside the first release.

Each measurement has a process of its own, so that its peak is the driver's.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from timeit import repeat

import shoal
from benchmarks.harness import CORES
from benchmarks.harness.driver import in_new_process, plain_cluster, timed
from benchmarks.harness.measure import ROOT, tree_memory
from benchmarks.loops import spin

ARRAYS, LENGTH = 250, 10**6
FIRST_RELEASE = "a906afb"


def make(seed):
    import numpy as np

    return np.random.default_rng(seed).random(LENGTH)


def total(array):
    return float(array.sum())


def make_file(seed, folder):
    import numpy as np

    np.save(path := f"{folder}/{seed}.npy", make(seed))
    return path


def total_of_file(path):
    import numpy as np

    return total(np.load(path))


def count_up(seed):
    import numpy as np

    return np.arange(seed, seed + LENGTH, dtype=float)


def double(array):
    return 2 * array


def arrays_on_dask(saved, processes):
    from dask import compute, delayed

    def in_memory(_):
        return compute(*(delayed(total)(delayed(make)(seed)) for seed in range(ARRAYS)))

    def through_files(folder):
        paths = (delayed(make_file)(seed, folder) for seed in range(ARRAYS))
        return compute(*map(delayed(total_of_file), paths))

    with plain_cluster(processes):
        return timed(through_files if saved else in_memory)


def arrays_on_shoal(saved):
    job = shoal.map(total, shoal.map(make, range(ARRAYS)))
    with shoal.connect("local", quiet=True):
        return timed(lambda folder: job.compute(checkpoint=folder if saved else None))


def two_stages():
    print(f'\n## {ARRAYS} arrays of 8 MB through two stages, on "local"\n')
    print("Dask has the quicker of one worker with threads, and a worker for each core.\n")
    print("| | Dask, s | shoal, s | our time over Dask's | driver MB: Dask | shoal |")
    print("|---|---|---|---|---|---|")
    for title, saved in [("In memory", False), ("The first stage saved", True)]:
        theirs = min(in_new_process(arrays_on_dask, saved, n)[0] for n in {1, CORES})
        ours, _ = in_new_process(arrays_on_shoal, saved)
        assert ours[1] == theirs[1] and len(ours[1]) == ARRAYS
        cells = f"{theirs[0]:.2f} | {ours[0]:.2f} | {ours[0] / theirs[0]:.2f}x"
        print(f"| {title} | {cells} | {theirs[2] / 1e6:.0f} | {ours[2] / 1e6:.0f} |", flush=True)


def through_three_stages(count, target, store):
    job = shoal.map(count_up, range(count)).saved().map(double).saved().map(total)
    with shoal.connect(target, quiet=True):
        start, answer = time.perf_counter(), job.compute(store=store)
    assert answer == [LENGTH * (2 * seed + LENGTH - 1) for seed in range(count)]
    return time.perf_counter() - start


def larger_than_memory():
    count = 30 * 10**9 // (8 * LENGTH)
    print("\n## 30 GB through three stages that are not fused, with no checkpoint\n")
    print("| | seconds | peak MB of memory | of disk |\n|---|---|---|---|")
    for target in ("processes", "local"):
        with tempfile.TemporaryDirectory(dir=".") as store:
            on_disk = [0]

            def measure(pid, store=store, on_disk=on_disk):
                with suppress(OSError):
                    on_disk.append(sum(x.stat().st_size for x in Path(store).glob("*/*")))
                time.sleep(0.1)
                return tree_memory(pid)

            seconds, peak = in_new_process(
                through_three_stages, count, target, store, memory=measure
            )
        print(
            f'| "{target}" | {seconds:.1f} | {peak / 1e6:.0f} | {max(on_disk) / 1e6:.0f} |',
            flush=True,
        )


def streamed(target):
    job = shoal.map(spin, [0.01] * 1000).saved().map(spin).saved().map(spin)
    with shoal.connect(target, quiet=True), tempfile.TemporaryDirectory(dir=".") as folder:
        start = time.perf_counter()
        arrivals = [(time.perf_counter() - start, x) for x in job.submit(checkpoint=folder)]
    assert [value for _, value in arrivals] == [0.01] * 1000
    return arrivals[0][0], arrivals[-1][0]


def first_result():
    print("\n## Three saved stages over 1,000 items of 10 ms, read as a stream\n")
    print("| | first result, s | last, s | share of the run |\n|---|---|---|---|")
    for target in ("processes", "local"):
        (first, last), _ = in_new_process(streamed, target)
        print(f'| "{target}" | {first:.2f} | {last:.1f} | {first / last:.1%} |', flush=True)


MILLION = """
import sys, time, shoal
shoal.map(abs, range(100)).compute(progress=False)
for _ in range(2):
    start = time.perf_counter()
    answer = shoal.map(abs, range(10**6)).compute(checkpoint=sys.argv[1], progress=False)
    print(time.perf_counter() - start)
    assert answer == list(range(10**6))
"""


def million_saved():
    def run(tree):
        with tempfile.TemporaryDirectory(dir=".") as folder:
            command = [sys.executable, "-c", MILLION, os.path.abspath(folder)]
            return list(map(float, subprocess.check_output(command, cwd=tree).split()))

    print("\n## A million tiny items with a checkpoint\n")
    with tempfile.TemporaryDirectory() as release:
        archive = subprocess.check_output(["git", "archive", FIRST_RELEASE], cwd=ROOT)
        subprocess.run(["tar", "-xC", release], input=archive, check=True)
        theirs, ours = run(release), run(ROOT)
    print("| | 0.1, s | now, s | speed against 0.1 |\n|---|---|---|---|")
    for title, before, now in zip(["Saved", "Resumed"], theirs, ours, strict=True):
        print(f"| {title} | {before:.1f} | {now:.2f} | {before / now:.0f}x |", flush=True)


def round_trips(count=300):
    def stages(n):
        return shoal.map(abs, [-n]).then(lambda x: stages(n - 1) if x[0] > 1 else x)

    def chain():
        assert stages(count).compute() == [1]

    def runs():
        assert [shoal.map(abs, [-n]).compute()[0] for n in range(count)] == list(range(count))

    def bare(client):
        futures = (client.submit(abs, -n, pure=False) for n in range(count))
        assert [future.result() for future in futures] == list(range(count))

    def milliseconds(call, *arguments):
        return 1000 * statistics.median(repeat(lambda: call(*arguments), number=1)) / count

    with plain_cluster(CORES) as client:
        plain = milliseconds(bare, client)
    with shoal.connect("local", quiet=True) as connection:
        return plain, milliseconds(bare, connection.client), *map(milliseconds, [chain, runs])


def trivial_stage():
    (plain, bare, *ours), _ = in_new_process(round_trips)
    print('\n## A trivial stage on "local"\n')
    print(f"A bare task takes {plain:.1f} ms on a plain cluster, and {bare:.1f} ms on ours.\n")
    print("| | ms | over a bare task: on a plain cluster | on ours |\n|---|---|---|---|")
    for title, each in zip(["A stage in a chain", "A whole run"], ours, strict=True):
        print(f"| {title} | {each:.1f} | {each / plain:.2f}x | {each / bare:.2f}x |", flush=True)


BENCHMARKS = [two_stages, larger_than_memory, first_result, million_saved, trivial_stage]
