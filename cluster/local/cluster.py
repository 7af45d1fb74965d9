"""A `distributed` cluster on this machine, listening on loopback only, behind throw-away keys."""

import asyncio
import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import dask.config
from distributed import Client
from distributed.core import Status
from distributed.deploy.spec import ProcessInterface

from shoal.cluster import machine
from shoal.cluster.parent_death import ParentDeathPipe
from shoal.cluster.resources import Resources
from shoal.cluster.start_scheduler import (
    LOOPBACK,
    Dashboard,
    client_of,
    cluster_folder,
    host_cluster,
    workers_config,
)
from shoal.cluster.tls import make_keys, security_for

# A worker's threads only wait for children or run kernels, so one worker keeps many cores busy,
# and its threads share one copy of each input.
_THREADS_PER_WORKER = 16
_START_SECONDS = 120


class WorkerProcess(ProcessInterface):
    """A worker that is restarted while its scheduler lives, and dies with the driver."""

    #: A weak reference, which `SpecCluster` sets.
    _cluster: Any

    def __init__(self, scheduler: str, name: object, config: str, **options: Any) -> None:
        super().__init__()
        self._scheduler, self._config = scheduler, config
        self._name, self._options = name, options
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
        self._death_pipe = ParentDeathPipe()
        # The scheduler may not yet have let go of a dead worker's name.
        name = f"local-{self._name}{f'.{self.exits}' * bool(self.exits)}"
        own_path = os.environ.get("PYTHONPATH")
        options = json.dumps({**self._options, "name": name, "own_path": own_path})
        arguments = [str(self._death_pipe.far_end), self._scheduler, options]
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "shoal.cluster.local.worker", *arguments],
            env={
                **os.environ,
                **machine.ONE_THREAD,
                "PYTHONHASHSEED": machine.hash_seed(),
                "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
                "DASK_INTERNAL_INHERIT_CONFIG": self._config,
            },
            stdin=subprocess.DEVNULL,
            pass_fds=[self._death_pipe.far_end],
            start_new_session=True,  # Ctrl-C is for the driver, which saves and then closes.
        )
        self._death_pipe.handed_over()

    def _end(self) -> None:
        self._death_pipe.cut()
        self._process.kill()
        self._process.wait()

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(0.1)
            if self._cluster().scheduler.status != Status.running:
                self._end()
                return
            if self._process.poll() is not None:
                self.exits += 1
                self._end()
                self._launch()


@contextmanager
def running(
    workers: int,
    resources: Resources,
    dashboard: Dashboard,
    dashboard_address: str | None,
) -> Iterator[Client]:
    """Start a cluster that runs `workers` items at once. Yield a client of it."""
    processes = 1 if resources.gpus_per_item else math.ceil(workers / _THREADS_PER_WORKER)
    threads = [(workers + number) // processes for number in range(processes)]
    with cluster_folder() as scratch:
        keys = make_keys(scratch)
        common = {
            "config": dask.config.serialize(workers_config()),
            "keys": str(keys),
            "local_directory": str(scratch),
            "host": LOOPBACK,
            "dashboard_address": f"{LOOPBACK}:0",
        }
        shares = [_share(resources, threads, number) for number in range(processes)]
        specs = {n: {"cls": WorkerProcess, "options": common | x} for n, x in enumerate(shares)}
        with dask.config.set({"distributed.worker.profile.enabled": False}):
            cluster = host_cluster(
                specs,
                security_for(keys),
                dashboard,
                dashboard_address,
                host=LOOPBACK,
                local_directory=str(scratch),
            )
        with closing(cluster):
            # Each worker's stream would keep its last thousand tasks in the driver's memory.
            with dask.config.set({"distributed.admin.low-level-log-length": 0}):
                _wait_for_workers(cluster)
            with client_of(cluster) as client:
                yield client


def _share(resources: Resources, threads: list[int], number: int) -> dict[str, Any]:
    """Return one worker's options. The GPUs are dealt out in turn."""
    cores, _, memory = (amount * threads[number] // sum(threads) for amount in resources.amounts)
    own = resources._replace(cores=cores, gpu_ids=(resources.gpu_ids or ())[number :: len(threads)])
    return {"nthreads": threads[number], "memory_limit": memory, "resources": own}


def _wait_for_workers(cluster: Any) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while len(cluster.scheduler.workers) < len(cluster.workers):
        if any(worker.exits for worker in cluster.workers.values()):
            raise RuntimeError("A local worker ended as it started. Its error is printed above.")
        if time.monotonic() > deadline:
            raise TimeoutError(f"The local workers did not start within {_START_SECONDS} s.")
        time.sleep(0.01)
