"""Opening each kind of target that `connect` takes."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from dask.utils import parse_bytes

from shoal._config import setting
from shoal._errors import InputError, whole_number
from shoal._garbage import collector_paused
from shoal._imported import is_a
from shoal.cluster import scheduler_file
from shoal.cluster.batch.systems import SYSTEMS
from shoal.cluster.dashboard.address import page_beside, through_hub
from shoal.cluster.resources import Resources, counts_from
from shoal.cluster.schedulers import ClientScheduler, LocalScheduler, Scheduler, default_workers
from shoal.cluster.sessions import Session, Sessions, Supervisor, close_client
from shoal.cluster.signals import exiting_on_signals

if TYPE_CHECKING:
    from distributed import Client

_LOCAL_KINDS = {
    **dict.fromkeys(["sync", "synchronous", "single-threaded"], "sync"),
    **dict.fromkeys(["threads", "threading"], "threads"),
    **dict.fromkeys(["processes", "multiprocessing"], "processes"),
}
_FOR_CHILDREN = ["memory_limit", "gpus", "cores_per_item"]
_MOST_WORKERS = 10_000


def resolve_profile(target: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Replace a profile's name with its target, and put its options under the given ones."""
    profiles = setting("profiles") or {}
    names = [target, target.replace("-", "_")] if isinstance(target, str) else []
    name = next((name for name in names if name in profiles), None)
    if name is None:
        return target, options
    if not isinstance(profiles[name], dict) or "target" not in {*profiles[name]}:
        raise InputError(f"The profile {name!r} needs a `target`, such as `target: slurm`.")
    saved = {str(key).replace("-", "_"): value for key, value in profiles[name].items()}
    if isinstance(groups := saved.get("groups"), dict):  # The call wins over a group's own too.
        saved["groups"] = {name: _without(own, options) for name, own in groups.items()}
    return saved.pop("target"), saved | options


def _without(group: Any, options: dict[str, Any]) -> Any:
    if not isinstance(group, dict):
        return group
    return {key: x for key, x in group.items() if str(key).replace("-", "_") not in options}


def open_target(
    target: Any, options: dict[str, Any], cleanup: ExitStack, as_default: bool
) -> Scheduler:
    """Start or reach a scheduler. `cleanup` closes what had to be opened."""
    target, options = resolve_profile(target, options)
    options = dict(options)
    workers, dashboard = options.pop("workers", None), options.pop("dashboard", None)
    workers = None if workers is None else whole_number("workers", workers, 1)
    if dashboard not in (None, True, False):
        raise InputError(f"dashboard must be True or False, not {dashboard!r}.")
    if isinstance(target, str) and target in _LOCAL_KINDS:
        return _without_cluster(target, workers, bool(dashboard), options, cleanup)
    scheduler = _with_cluster(target, workers, options, cleanup, as_default)
    return replace(scheduler, dashboard_url=None) if dashboard is False else scheduler


def for_client(client: "Client", workers: int | None, link: str | None = None) -> ClientScheduler:
    from shoal.cluster.scheduler_plugin import install_plugin

    invitation = install_plugin(usable(client))
    link = link or client.dashboard_link
    page = invitation.for_us(through_hub(page_beside(link))) if link else None
    return ClientScheduler(Sessions(Session(client)), workers, page)


def usable(client: "Client") -> "Client":
    if client.asynchronous:
        raise InputError("This Client is asynchronous. Use `await client.compute(job)` with it.")
    if client.status in ("closing", "closed"):
        raise InputError("This Client is closed. Connect again.")
    if client.status == "connecting":
        raise InputError("This Client has lost its scheduler. Start it again, and connect again.")
    return client


def _without_cluster(
    target: str, workers: int | None, dashboard: bool, options: dict[str, Any], cleanup: ExitStack
) -> LocalScheduler:
    kind = _LOCAL_KINDS[target]
    _allow_only(options, target, ["dashboard_address", *_FOR_CHILDREN * (kind == "processes")])
    count, resources = _slots(1 if kind == "sync" else workers, options)
    scheduler = LocalScheduler(kind, count, resources)
    if not dashboard:
        return scheduler
    from shoal.cluster.dashboard.server import PageServer

    server = PageServer(options.get("dashboard_address", setting("dashboard-address")))
    cleanup.callback(server.close)
    return replace(scheduler, page=server)


def _with_cluster(
    target: Any, workers: int | None, options: dict[str, Any], cleanup: ExitStack, as_default: bool
) -> ClientScheduler:
    if is_a(target, "distributed", "Client"):
        _allow_only(options, "a Client", [])
        return for_client(target, workers)
    if target == "local":
        with collector_paused():
            from shoal.cluster.local import cluster

        _allow_only(options, target, ["dashboard_address", *_FOR_CHILDREN])
        count, resources = _slots(workers, options)
        address = options.get("dashboard_address", setting("dashboard-address"))
        threads, most = resources.threads_for(count), count if resources.gpus_per_item else None
        start = partial(cluster.running, threads, resources.found(), dashboard_address=address)
        return replace(_supervised(start, most, cleanup, as_default), on_this_machine=True)
    if target in SYSTEMS:
        from shoal.cluster.batch.cluster import running
        from shoal.cluster.batch.group_specs import job_specs

        specs = job_specs(target, workers, options)
        cleanup.enter_context(exiting_on_signals())
        scheduler = _supervised(partial(running, specs), workers, cleanup, as_default)
        planned = sum(spec.most_slots for spec in specs if spec.group.base is None)
        return replace(scheduler, planned=planned)
    link = None
    if isinstance(target, str | os.PathLike) and os.path.isfile(target):
        found, link = scheduler_file.read(target)
    elif hasattr(target, "scheduler_address") or (isinstance(target, str) and ":" in target):
        found = {"address": target}
    else:
        names = ["sync", "threads", "processes", "local", *SYSTEMS]
        names += setting("profiles") or {}
        raise InputError(
            f"Cannot connect to {target!r}. Use {', '.join(names)}, "
            "a scheduler's address or file, or a Cluster or Client."
        )
    client = open_client(target, {"timeout": 10, "set_as_default": as_default, **found, **options})
    cleanup.callback(close_client, client)
    return for_client(client, workers, link)


def _supervised(
    start: Callable[..., AbstractContextManager["Client"]],
    workers: int | None,
    cleanup: ExitStack,
    as_default: bool,
) -> ClientScheduler:
    from shoal.cluster.dask_logs import quietened
    from shoal.cluster.start_scheduler import Dashboard

    cleanup.enter_context(quietened("distributed.scheduler"))
    supervisor = Supervisor(partial(start, dashboard=Dashboard()), as_default)
    cleanup.callback(supervisor.close)
    return replace(for_client(supervisor.client, workers), sessions=supervisor)


def open_client(target: Any, options: dict[str, Any]) -> "Client":
    from distributed import Client

    if str(options["address"]).startswith("tls://") and not (
        options.get("security") or _has_configured_keys()
    ):
        raise InputError(
            f"The scheduler at {target} needs its keys. Join it by the scheduler file that "
            "`shoal cluster start` writes, or give security=."
        )
    try:
        return Client(**options)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"Cannot reach a scheduler at {target}: {error}") from error


def _has_configured_keys() -> bool:
    import dask.config

    return bool(dask.config.get("distributed.comm.tls.ca-file", None))


def _slots(workers: int | None, options: dict[str, Any]) -> tuple[int, Resources]:
    """Return how many items run at once on this machine, and what each has."""
    if workers and workers > _MOST_WORKERS:
        raise InputError(f"One machine takes at most {_MOST_WORKERS:,} workers, not {workers:,}.")
    cores_per_item, gpus = counts_from(options)
    if gpus and workers and workers > gpus:
        raise InputError(f"Each GPU runs one item, so workers={workers} needs gpus={workers}.")
    count = workers or gpus or max(1, default_workers() // cores_per_item)
    resources = Resources.here(max(default_workers(), count * cores_per_item), cores_per_item, gpus)
    return count, resources._replace(memory=_memory_limit(options))


def _allow_only(options: dict[str, Any], target: str, known: list[str]) -> None:
    if unknown := sorted(options.keys() - known):
        takes = ", ".join(["workers", "dashboard", *known])
        raise InputError(f"Connecting to {target} takes {takes}, but not {unknown[0]}.")


def _memory_limit(options: dict[str, Any]) -> int | None:
    limit = options.get("memory_limit")
    try:
        return None if limit is None else whole_number("memory_limit", parse_bytes(limit), 1)
    except (ValueError, AttributeError):
        raise InputError(f'memory_limit must be a size such as "8GB", not {limit!r}.') from None
