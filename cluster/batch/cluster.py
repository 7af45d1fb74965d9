"""Starting a batch cluster: the scheduler here, its private folder, and its jobs."""

import json
import shlex
import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import dask.config
from distributed import Client, Security

from shoal._config import setting
from shoal._errors import InputError
from shoal.cluster import state_folder
from shoal.cluster.batch import orphans, versions, worker
from shoal.cluster.batch.job_manager import JobManager
from shoal.cluster.batch.job_spec import JobSpec
from shoal.cluster.batch.jobs import Jobs
from shoal.cluster.machine import hash_seed
from shoal.cluster.start_scheduler import (
    Dashboard,
    client_of,
    cluster_folder,
    host_cluster,
    workers_config,
)
from shoal.cluster.tls import make_keys, security_for, write_private

_SAMPLE_ADDRESS = "tls://SCHEDULER:PORT"


@contextmanager
def running(specs: list[JobSpec], dashboard: Dashboard) -> Iterator[Client]:
    """Start a cluster, without waiting for its jobs. Yield a client of it."""
    with ExitStack() as cleanup:
        folder = cleanup.enter_context(private_folder(specs[0]))
        check(specs, folder)
        security = _security(specs[0].option("security", True), folder)
        options = _scheduler_options(specs[0])
        with dask.config.set({"distributed.worker.profile.enabled": False}):
            cluster = host_cluster({}, security, dashboard, **options)
        cleanup.enter_context(closing(cluster))
        address, groups = options.get("contact_address") or cluster.scheduler_address, []
        for spec in specs:
            write_private(_terms_file(spec, folder), json.dumps(_terms(spec, security)).encode())
            make_job = partial(worker_job, spec, address, folder)
            queue = spec.queue(make_job(spec.name))
            groups.append(Jobs(spec, queue, folder, _logs(spec, folder), make_job))
        job_manager = JobManager(groups)
        client = cleanup.enter_context(client_of(cluster))
        cleanup.callback(job_manager.shut_down)  # First of all, in case we are given little time.
        cluster.sync(job_manager.launch, cluster.scheduler)
        yield client


def check(specs: list[JobSpec], folder: Path) -> None:
    """Of a group's larger jobs, the largest is the one that the queue might refuse."""
    largest = {spec.group.base: spec for spec in specs}.values()
    for spec in specs:
        if spec.group.base is None or spec in largest:
            spec.check(worker_job(spec, _SAMPLE_ADDRESS, folder, spec.name))


def sample_script(spec: JobSpec) -> str:
    with private_folder(spec) as folder:
        return str(worker_job(spec, _SAMPLE_ADDRESS, folder, f"{spec.name}-1").job_script())


def private_folder(spec: JobSpec) -> Any:
    shared = spec.option("shared_temp_directory") or state_folder.path()
    return cluster_folder(orphans.made(shared))


def worker_job(spec: JobSpec, scheduler: str, folder: Path, name: str) -> Any:
    terms = ["--cluster", str(_terms_file(spec, folder))]
    worker.parse([scheduler, *shlex.split(" ".join(spec.lines("worker_extra_args")))])
    return spec.job(worker.__name__, scheduler, name, _logs(spec, folder), terms)


def _terms_file(spec: JobSpec, folder: Path) -> Path:
    return folder / f"{spec.name}.json"


def _logs(spec: JobSpec, folder: Path) -> Path:
    return orphans.made(spec.option("log_directory") or folder)


def _security(choice: Any, folder: Path) -> Security | None:
    if isinstance(choice, Security):
        return choice
    if not isinstance(choice, bool):
        raise InputError(f"security must be True, False or a Security, not {choice!r}.")
    return security_for(make_keys(folder)) if choice else None


def _terms(spec: JobSpec, security: Security | None) -> dict[str, Any]:
    """Return what a job's worker must know, and must not have on its command line."""
    names = ("tls_ca_file", "tls_worker_key", "tls_worker_cert", "tls_ciphers")
    asked = ("system", "cores", "memory", "cores_per_item", "gpus", "walltime")
    return {
        "versions": versions.versions(),
        "hash_seed": hash_seed(),
        "group": spec.group.name,
        "threads": spec.group.threads,
        "config": workers_config(),
        "tls": security and {name: getattr(security, name) for name in names},
        **{name: getattr(spec, name) for name in asked},
    }


def _scheduler_options(spec: JobSpec) -> dict[str, Any]:
    given = spec.option("scheduler_options", {})
    options = {name.replace("-", "_"): value for name, value in given.items()}
    default_dashboard = options.get("dashboard_address", setting("dashboard-address"))
    options["dashboard_address"] = spec.option("dashboard_address", default_dashboard)
    if host := spec.option("host"):
        options.pop("interface", None)
        options["host"] = host
    elif "host" not in options and "interface" not in options:
        interface = spec.option("interface")
        # Dask would find its address by the route to the internet, and listen everywhere.
        options |= {"interface": interface} if interface else {"host": _own_address()}
    return options


def _own_address() -> str:
    try:
        return socket.gethostbyname(socket.gethostname())
    except OSError as error:
        raise InputError(
            f"This machine's name, {socket.gethostname()}, has no address ({error}). "
            "Give host= or interface=."
        ) from None
