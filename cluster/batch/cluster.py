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
from shoal.cluster.batch import orphans, versions, worker
from shoal.cluster.batch.job_manager import JobManager
from shoal.cluster.batch.job_spec import JobSpec
from shoal.cluster.machine import hash_seed
from shoal.cluster.start_scheduler import (
    Dashboard,
    client_of,
    cluster_folder,
    host_cluster,
    workers_config,
)
from shoal.cluster.tls import make_keys, security_for, write_private

SAMPLE_ADDRESS = "tls://SCHEDULER:PORT"
_TERMS_FILE = "cluster.json"


@contextmanager
def running(request: JobSpec, dashboard: Dashboard) -> Iterator[Client]:
    """Start a cluster, without waiting for its jobs. Yield a client of it."""
    with ExitStack() as cleanup:
        folder = cleanup.enter_context(private_folder(request))
        sample = worker_job(request, SAMPLE_ADDRESS, folder, request.name)
        request.check(sample)
        security = _security(request.option("security", True), folder)
        write_private(folder / _TERMS_FILE, json.dumps(_terms(request, security)).encode())
        options = _scheduler_options(request)
        with dask.config.set({"distributed.worker.profile.enabled": False}):
            cluster = host_cluster({}, security, dashboard, **options)
        cleanup.enter_context(closing(cluster))
        address = options.get("contact_address") or cluster.scheduler_address
        make_job = partial(worker_job, request, address, folder)
        job_manager = JobManager(request, request.queue(sample), _logs(request, folder), make_job)
        client = cleanup.enter_context(client_of(cluster))
        cleanup.callback(job_manager.shut_down)  # First of all, in case we are given little time.
        cluster.sync(job_manager.launch, cluster.scheduler)
        yield client


def sample_script(request: JobSpec) -> str:
    with private_folder(request) as folder:
        return str(worker_job(request, SAMPLE_ADDRESS, folder, f"{request.name}-1").job_script())


def private_folder(request: JobSpec) -> Any:
    shared = request.option("shared_temp_directory") or orphans.state_folder()
    return cluster_folder(orphans.made(shared))


def worker_job(request: JobSpec, scheduler: str, folder: Path, name: str) -> Any:
    terms = ["--cluster", str(folder / _TERMS_FILE)]
    worker.parse([scheduler, *shlex.split(" ".join(request.lines("worker_extra_args")))])
    return request.job(worker.__name__, scheduler, name, _logs(request, folder), terms)


def _logs(request: JobSpec, folder: Path) -> Path:
    return orphans.made(request.option("log_directory") or folder)


def _security(choice: Any, folder: Path) -> Security | None:
    if isinstance(choice, Security):
        return choice
    if not isinstance(choice, bool):
        raise InputError(f"security must be True, False or a Security, not {choice!r}.")
    return security_for(make_keys(folder)) if choice else None


def _terms(request: JobSpec, security: Security | None) -> dict[str, Any]:
    """Return what a job's worker must know, and must not have on its command line."""
    names = ("tls_ca_file", "tls_worker_key", "tls_worker_cert", "tls_ciphers")
    asked = ("slots", "cores", "cores_per_item", "gpus", "walltime")
    return {
        "versions": versions.versions(),
        "hash_seed": hash_seed(),
        "config": workers_config(),
        "tls": security and {name: getattr(security, name) for name in names},
        **{name: getattr(request, name) for name in asked},
    }


def _scheduler_options(request: JobSpec) -> dict[str, Any]:
    given = request.option("scheduler_options", {})
    options = {name.replace("-", "_"): value for name, value in given.items()}
    default_dashboard = options.get("dashboard_address", setting("dashboard-address"))
    options["dashboard_address"] = request.option("dashboard_address", default_dashboard)
    if host := request.option("host"):
        options.pop("interface", None)
        options["host"] = host
    elif "host" not in options and "interface" not in options:
        interface = request.option("interface")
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
