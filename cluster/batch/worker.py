"""The worker inside a batch job. It says why if it cannot join, and leaves before it expires."""

import asyncio
import json
import logging
import os
import signal
import socket
import sys
import time
from contextlib import suppress
from typing import Any, NoReturn

from shoal._errors import InputError
from shoal.cluster.allocation import allocation
from shoal.cluster.batch import versions
from shoal.cluster.machine import ONE_THREAD
from shoal.cluster.resources import Resources, visible_gpus

#: Those of `dask worker`'s options that we honour.
FLAGS = (
    *("contact-address", "dashboard-address", "death-timeout", "host", "interface", "lifetime"),
    *("local-directory", "memory-limit", "name", "nthreads", "preload", "resources", "worker-port"),
    *("lifetime-stagger", "cluster"),
)
WARNING_KEY = "shoal_warning"
LEAVING_TOPIC = "shoal-leaving"
_REACH_SECONDS = 15
_REVOKED_GRACE_SECONDS = 3


def parse(arguments: list[str]) -> dict[str, Any]:
    import argparse

    parser = argparse.ArgumentParser(allow_abbrev=False, exit_on_error=False)
    parser.add_argument("scheduler")
    for flag in FLAGS:
        parser.add_argument(f"--{flag}", action="append" if flag == "preload" else "store")
    try:
        found, unknown = parser.parse_known_args(arguments)
    except argparse.ArgumentError as error:
        raise InputError(f"worker_extra_args: {error}.") from None
    if unknown := [word for word in unknown if word not in ("--no-dashboard", "--no-nanny")]:
        takes = ", ".join(f"--{flag}" for flag in FLAGS[:-1])
        raise InputError(f"worker_extra_args takes {takes}, but not {unknown[0]}.")
    return {name: value for name, value in vars(found).items() if value is not None}


def main(arguments: list[str]) -> NoReturn:
    flags = parse(arguments)
    terms = _read_terms(flags["cluster"])
    if os.environ.get("PYTHONHASHSEED") != terms["hash_seed"]:  # Python reads it only as it starts.
        command = [sys.executable, *sys.orig_argv[1:]]
        os.execve(sys.executable, command, os.environ | {"PYTHONHASHSEED": terms["hash_seed"]})
    difference, is_fatal = versions.compare(terms["versions"])
    if is_fatal:
        raise InputError(difference)
    os.environ.update(ONE_THREAD)
    import dask.config
    from dask.utils import parse_timedelta

    from shoal.cluster.batch import walltime
    from shoal.cluster.batch.systems import SYSTEMS

    system = SYSTEMS[terms["system"]]
    for number in system.ignored_signals:
        signal.signal(number, lambda *_: None)  # Children would inherit SIG_IGN.
    dask.config.update(dask.config.config, terms["config"])
    gpu_ids = _granted_gpus(terms["gpus"], system.granted_gpus())
    each = terms["cores_per_item"], min(terms["gpus"], 1)
    allocation.resources = Resources(terms["cores"], gpu_ids, terms["memory"], *each)
    allocation.in_job = True
    patience = min(parse_timedelta(flags.get("death_timeout", 60)), _REACH_SECONDS)
    options = _worker_options(flags, terms, _own_address(flags["scheduler"], patience))
    options["nthreads"] = terms["threads"]
    left = walltime.left_in_this_job(terms["walltime"], system.seconds_left())
    margin = walltime.margin(left)
    allocation.began = time.monotonic()
    allocation.length = left - margin
    if "lifetime" in flags:
        allocation.length = min(allocation.length, parse_timedelta(flags["lifetime"]))
    if allocation.length <= 0:
        raise InputError("Starting took the job's whole walltime. Ask for a longer one.")
    for number in system.end_signals:
        signal.signal(number, _revoke)

    async def serve() -> NoReturn:
        scheduler, group = flags["scheduler"], terms["group"]
        await _serve(scheduler, options, group, difference, margin, system.warns_of_memory)
        # A kernel on a thread would hold up the exit. Children die with us.
        os._exit(system.status_when_warned if allocation.revoked else 0)

    asyncio.run(serve())


def _read_terms(path: str) -> Any:
    try:
        with open(path, "rb") as file:
            return json.load(file)
    except OSError as error:
        raise InputError(
            f"{socket.gethostname()} cannot read {path} ({error.strerror}). Either the cluster has "
            "closed, or shared_temp_directory must name a folder that the nodes see too."
        ) from None


def _granted_gpus(count: int, named: tuple[str, ...] | None) -> tuple[str, ...]:
    """Return the job's GPUs. Unless they are named, they are its own only if it sees no others."""
    if named is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(named)
    if not count:
        return ()
    seen, is_named = visible_gpus() or (), "CUDA_VISIBLE_DEVICES" in os.environ
    if len(seen) < count or (len(seen) > count and not is_named):
        found = f"names {len(seen)}" if is_named else f"names none, and its node shows {len(seen)}"
        raise InputError(
            f"gpus={count} was asked for, but this job's CUDA_VISIBLE_DEVICES {found}. Check the "
            "request with `shoal cluster script`. If your site names a job's GPUs in another way, "
            "export CUDA_VISIBLE_DEVICES in job_script_prologue."
        )
    return seen[:count]


def _own_address(scheduler: str, patience: float) -> str:
    """Return this machine's address on the network that leads to the scheduler."""
    from shoal.cluster.batch.diagnosis import UNREACHABLE

    host, _, port = scheduler.partition("://")[2].rpartition(":")
    deadline = time.monotonic() + patience
    while True:
        try:
            with socket.create_connection((host.strip("[]"), int(port)), patience) as probe:
                return str(probe.getsockname()[0])
        except OSError as error:
            if time.monotonic() > deadline:
                here = socket.gethostname()
                raise InputError(f"{here} {UNREACHABLE} at {scheduler}: {error}") from None
            time.sleep(1)


def _worker_options(flags: dict[str, Any], terms: dict[str, Any], address: str) -> dict[str, Any]:
    from distributed import Security

    passed_on = ("contact_address", "death_timeout", "interface", "local_directory", "name")
    options = {name: flags[name] for name in (*passed_on, "preload") if name in flags}
    if "interface" not in flags:
        options["host"] = flags.get("host", address)
    pairs = [pair.split("=") for pair in flags.get("resources", "").replace(",", " ").split()]
    return options | {
        "memory_limit": flags["memory_limit"],
        "port": flags.get("worker_port"),
        "resources": {name: float(amount) for name, amount in pairs},
        "protocol": flags["scheduler"].partition("://")[0],
        "security": Security(**terms["tls"]) if terms["tls"] else None,
        "dashboard_address": flags.get("dashboard_address", "127.0.0.1:0"),
    }


def _revoke(*_: object) -> None:
    allocation.revoked = True


async def _serve(
    scheduler: str,
    options: dict[str, Any],
    group: str,
    warning: str,
    margin: float,
    warns_of_memory: bool,
) -> None:
    from distributed.core import Status

    from shoal.cluster.dashboard.dask_servers import GuardedWorker
    from shoal.cluster.scheduler_plugin import GROUP_KEY, RESOURCES_KEY, WORKER_KEY

    logging.getLogger("distributed").setLevel(logging.WARNING)
    facts = {WORKER_KEY: lambda _: tuple(allocation.time_left()), WARNING_KEY: lambda _: warning}
    facts[RESOURCES_KEY] = lambda worker: tuple(allocation.resources_of(worker))
    facts[GROUP_KEY] = lambda _: group
    worker = await GuardedWorker(scheduler, startup_information=facts, **options)
    while worker.status not in (Status.closing, Status.closed, Status.failed):
        if allocation.over:
            worker.log_event(LEAVING_TOPIC, {"expired": not allocation.revoked})
            worker.status = Status.closing_gracefully  # The scheduler sends no more tasks.
            with suppress(OSError, TimeoutError):
                grace = _REVOKED_GRACE_SECONDS if allocation.revoked else margin / 2
                await _leave(worker, grace, warns_of_memory)
            break
        await asyncio.sleep(0.1)


async def _leave(worker: Any, grace: float, warns_of_memory: bool) -> None:
    """Wait for stopped chunks to return and be fetched, and pass other results to a peer."""
    deadline = time.monotonic() + grace
    while (worker.state.executing_count or worker.data) and time.monotonic() < deadline:
        await asyncio.sleep(0.05)
    # A task that outlasts the walltime is left for Dask to count, or it would be tried for ever.
    if allocation.revoked or not worker.state.executing_count:
        # So is one that may have caused the warning: Dask counts it unless it removed the worker.
        is_suspect = warns_of_memory and worker.state.executing_count
        retiring = worker.scheduler.retire_workers(workers=[worker.address], remove=not is_suspect)
        await asyncio.wait_for(retiring, max(grace / 2, 1))


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except InputError as problem:
        sys.exit(f"shoal: {problem}")
