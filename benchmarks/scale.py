"""How the driver and the scheduler cope with ten million items, and with 200 workers."""

import asyncio
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil

import shoal

WORKERS = 200
SCHEDULER = """
import asyncio, logging
from distributed import Scheduler
async def main():
    logging.getLogger("distributed").setLevel(logging.ERROR)
    options = {"host": "127.0.0.1", "port": 0, "dashboard_address": "127.0.0.1:0"}
    async with Scheduler(**options) as scheduler:
        print(scheduler.address, flush=True)
        await scheduler.finished()
asyncio.run(main())
"""


def serve_workers(address, count):
    """Be `count` real Dask workers in one process. Items that only sleep need no cores."""
    import logging

    import dask
    from distributed import Worker

    async def main():
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        options = {"nthreads": 1, "memory_limit": 0, "dashboard_address": "127.0.0.1:0"}
        workers = [await Worker(address, host="127.0.0.1", **options) for _ in range(count)]
        await workers[0].finished()

    quiet = {"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "5s"}
    with dask.config.set({**quiet, "distributed.admin.system-monitor.interval": "10s"}):
        asyncio.run(main())


@contextmanager
def cluster(workers):
    """Yield a connection and the scheduler's process, which is apart so as to be measured."""
    with subprocess.Popen([sys.executable, "-c", SCHEDULER], stdout=subprocess.PIPE) as scheduler:
        address = scheduler.stdout.readline().decode().strip()
        source = f"from benchmarks.scale import serve_workers as s; s({address!r}, {workers})"
        with subprocess.Popen([sys.executable, "-c", source]) as staff:
            try:
                with shoal.connect(address, quiet=True) as connection:
                    connection.client.wait_for_workers(workers)
                    yield connection, psutil.Process(scheduler.pid)
            finally:
                staff.kill()
                scheduler.kill()


def run_case(title, workers, count, seconds, keep):
    """Print a row. Called in a process of its own, so that the peak is this case's."""

    def work(x):
        if seconds:
            time.sleep(seconds)
        return x

    with cluster(workers) as (connection, scheduler):
        shoal.map(work, range(2 * workers), releases_gil=True).compute(progress=False)
        job, driver = shoal.map(work, range(count), releases_gil=True), psutil.Process()

        def totals():
            tasks = connection.client.run_on_scheduler(
                lambda dask_scheduler: dask_scheduler.n_tasks
            )
            return [
                time.perf_counter(),
                tasks,
                *(sum(p.cpu_times()[:2]) for p in (driver, scheduler)),
            ]

        before, peaks, total = totals(), [0, 0], 0
        run = job.submit(progress=False)
        if keep:
            total = sum(values := run.result())
            peaks = [process.memory_info().rss for process in (driver, scheduler)]
            del values
        else:
            for value in run:
                total += value
                if value % (count // 100) == 0:
                    now = [process.memory_info().rss for process in (driver, scheduler)]
                    peaks = list(map(max, peaks, now))
        wall, chunks, *cpu = (after - start for after, start in zip(totals(), before, strict=True))
    assert total == count * (count - 1) // 2
    busy = f"{count * seconds / workers / wall:.0%}" if seconds else ""
    cells = [title, f"{wall:.1f}", busy, f"{chunks:,}", *(f"{1000 * x / chunks:.1f}" for x in cpu)]
    print(f"| {' | '.join([*cells, *(f'{peak / 1e6:.0f}' for peak in peaks)])} |", flush=True)


def scale():
    print("\n## The driver and the scheduler at scale\n")
    print("| | seconds | workers busy | chunks | ms a chunk: driver | scheduler ", end="")
    print("| MB: driver | scheduler |\n|---|---|---|---|---|---|---|---|", flush=True)
    for case in [
        ("10 million trivial items, 2 workers, as a list", 2, 10_000_000, 0, True),
        ("The same, streamed", 2, 10_000_000, 0, False),
        (f"4,000 items of 2 s, {WORKERS} workers", WORKERS, 4000, 2, False),
        (f"100,000 items of 50 ms, {WORKERS} workers", WORKERS, 100_000, 0.05, False),
    ]:
        source = f"from benchmarks.scale import run_case; run_case(*{case!r})"
        subprocess.run([sys.executable, "-c", source], check=True)


BENCHMARKS = [scale]
