"""The steps of `shoal cluster check`."""

import os
import socket
import time
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import shoal
from shoal.cluster.batch import cluster, walltime
from shoal.cluster.batch.job_spec import JobSpec
from shoal.cluster.batch.systems import listed_jobs, live_jobs

_SMALL_SECONDS = 600
_SMALL_BYTES = 1 << 30


class Step(NamedTuple):
    verdict: str
    text: str


def steps(specs: list[JobSpec], timeout: float) -> Iterator[Step]:
    for spec in specs:
        if spec.group.name:
            yield Step("", f"The group {spec.group.name}:")
        try:
            with cluster.private_folder(spec) as folder:
                cluster.check([spec, *spec.larger_jobs()], folder)
            accepted = ", and Slurm would take it" if spec.system == "slurm" else ""
            yield Step("ok", f"The job script is valid{accepted}.")
            yield from _small_job(spec, timeout)
        except shoal.InputError as error:
            yield Step("FAILED", str(error))


def _small_job(spec: JobSpec, timeout: float) -> Iterator[Step]:
    small: dict[str, Any] = {
        "cores": spec.cores_per_item,
        "gpus": min(spec.gpus, 1),
        "memory": min(spec.memory, _SMALL_BYTES),
        "walltime": walltime.spell(spec.system, min(spec.walltime, _SMALL_SECONDS)),
        "workers": 1,
        "max_jobs": None,
        "max_memory": None,
        "dashboard_address": "127.0.0.1:0",
    }
    with shoal.connect(spec.system, **spec.resolved() | small, quiet=True) as connection:
        client: Any = connection.client
        queue = client.cluster.scheduler.plugins["shoal-jobs"].jobs[0].queue
        yield Step("ok", f"The scheduler listens at {client.scheduler.address}.")
        yield Step("ok", f"Job {', '.join(listed_jobs(queue))} is submitted.")
        deadline, said = time.monotonic() + timeout, ""
        with shoal.map(partial(_look_around, os.getcwd()), [0]).submit(progress=False) as run:
            while run.progress.state == "running":
                if (waiting := run.progress.waiting) not in ("", said):
                    yield Step("", f"{(said := waiting)}...")
                if time.monotonic() > deadline:
                    yield Step("FAILED", f"No result came within {timeout:g} s: {said}.")
                    return
                time.sleep(0.1)
            ((node, sees_folder, gpu),) = run.result()
    yield Step("ok", f"A worker on {node} joined, with the same Python, shoal and Dask.")
    yield Step("ok", f"An item ran there{f', on GPU {gpu}' * bool(spec.gpus)}, and came back.")
    if sees_folder:
        yield Step("ok", f"It sees this folder, {os.getcwd()}.")
    else:
        yield Step("note", f"It cannot see {os.getcwd()}, so items cannot be files in it.")
    if left := live_jobs(queue):
        yield Step("FAILED", f"Job {left[0]} is still queued.")
    else:
        yield Step("ok", "The job has ended.")


def _look_around(folder: str, _: int) -> tuple[str, bool, str | None]:
    return socket.gethostname(), os.path.isdir(folder), os.environ.get("CUDA_VISIBLE_DEVICES")
