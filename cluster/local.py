"""A `distributed` cluster on this machine, listening on loopback only."""

import asyncio
import json
import logging
import math
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import dask.config
from distributed import Client, Scheduler, SpecCluster
from distributed.deploy.spec import ProcessInterface

from shoal.cluster import machine
from shoal.cluster.lifeline import Lifeline

HOST = "127.0.0.1"
# A worker's threads only wait for children or run kernels, so one worker keeps many cores busy,
# and its threads share one copy of each input.
_THREADS_PER_WORKER = 16
_START_SECONDS = 120


class WorkerProcess(ProcessInterface):
    """A worker that is restarted when it dies, and dies with the driver."""

    def __init__(self, scheduler: str, name: object, **options: Any) -> None:
        super().__init__()
        self._scheduler, self._options = scheduler, options
        self._config = _inherited_config()
        self.exits = 0

    async def start(self) -> None:
        self._launch()
        self._keeper = asyncio.create_task(self._keep_alive())
        await super().start()

    async def close(self) -> None:
        self._keeper.cancel()
        self._end()
        await super().close()

    def _launch(self) -> None:
        self._lifeline = Lifeline()
        arguments = [str(self._lifeline.far_end), self._scheduler, json.dumps(self._options)]
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "shoal.cluster.worker", *arguments],
            env={
                **os.environ,
                **machine.ONE_THREAD,
                "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
                "DASK_INTERNAL_INHERIT_CONFIG": self._config,
            },
            stdin=subprocess.DEVNULL,
            pass_fds=[self._lifeline.far_end],
            start_new_session=True,  # Ctrl-C is for the driver, which saves and then closes.
        )
        self._lifeline.handed_over()

    def _end(self) -> None:
        self._lifeline.cut()
        self._process.kill()
        self._process.wait()

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(0.1)
            if self._process.poll() is not None:
                self.exits += 1
                self._end()
                self._launch()


class LocalCluster(SpecCluster):
    """A scheduler in this process, and `WorkerProcess`es."""

    def _update_worker_status(self, op: str, msg: Any) -> None:
        # SpecCluster would close a worker that has been away for 15 s, in mid-restart.
        super(SpecCluster, self)._update_worker_status(op, msg)


@contextmanager
def scratch_folder() -> Iterator[str]:
    """Yield a folder for Dask's files, which a shell removes when we leave or are killed."""
    folder, lifeline = tempfile.mkdtemp(prefix="shoal-"), Lifeline()
    janitor = subprocess.Popen(
        ["/bin/sh", "-c", 'read _; rm -rf "$0" || { sleep 1; rm -rf "$0"; }', folder],
        stdin=lifeline.far_end,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    lifeline.handed_over()
    try:
        yield folder
    finally:
        lifeline.cut()
        janitor.wait()


@contextmanager
def running(
    workers: int, memory_limit: int, dashboard_address: str | None, as_default: bool
) -> Iterator[Client]:
    """Start a cluster that runs `workers` items at once. Yield a client of it."""
    with scratch_folder() as scratch:
        # Dask's profiler wakes every 10 ms, and cannot see users' code in child processes.
        with dask.config.set({"distributed.worker.profile.enabled": False}):
            cluster = _cluster(workers, memory_limit, dashboard_address, scratch)
        with closing(cluster):
            _wait_for_workers(cluster)
            client = Client(cluster, set_as_default=as_default, direct_to_workers=True)
            with closing(client):
                yield client


def _cluster(workers: int, memory_limit: int, dashboard_address: str | None, scratch: str) -> Any:
    processes = math.ceil(workers / _THREADS_PER_WORKER)
    threads = [(workers + number) // processes for number in range(processes)]
    specs = {
        number: {
            "cls": WorkerProcess,
            "options": {
                "nthreads": count,
                "memory_limit": memory_limit * count // workers,
                "local_directory": scratch,
                "host": HOST,
                "dashboard_address": f"{HOST}:0",
            },
        }
        for number, count in enumerate(threads)
    }
    scheduler = {
        "host": HOST,
        "port": 0,
        "local_directory": scratch,
        "dashboard": dashboard_address is not None,
        "dashboard_address": dashboard_address or f"{HOST}:0",
    }
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Port .* is already in use")  # We print the real one.
        spec = {"cls": Scheduler, "options": scheduler}
        return LocalCluster(specs, spec, silence_logs=logging.ERROR, name="shoal")


def _wait_for_workers(cluster: Any) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while len(cluster.scheduler.workers) < len(cluster.workers):
        if any(worker.exits for worker in cluster.workers.values()):
            raise RuntimeError("A local worker ended as it started. Its error is printed above.")
        if time.monotonic() > deadline:
            raise TimeoutError(f"The local workers did not start within {_START_SECONDS} s.")
        time.sleep(0.01)


def _inherited_config() -> str:
    """Return the settings that workers should share, without live objects such as schedulers."""
    settings = {name: dask.config.get(name, {}) for name in ("distributed", "array", "dataframe")}
    return dask.config.serialize(json.loads(json.dumps(settings, default=lambda _: None)))
