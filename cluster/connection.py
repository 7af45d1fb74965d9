"""`connect`, which says where work runs, and the choice of a scheduler for one run."""

import atexit
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Self

import dask.base
import dask.config
from dask.utils import parse_bytes

from shoal.cluster import machine
from shoal.cluster.config import setting
from shoal.cluster.errors import InputError, whole_number
from shoal.cluster.schedulers import ClientScheduler, LocalScheduler, Scheduler, default_workers

if TYPE_CHECKING:
    from distributed import Client

_LOCAL_KINDS = {
    **dict.fromkeys(["sync", "synchronous", "single-threaded"], "sync"),
    **dict.fromkeys(["threads", "threading"], "threads"),
    **dict.fromkeys(["processes", "multiprocessing"], "processes"),
}

#: Called when a connection to "processes" closes. Whoever keeps child processes adds to it.
on_processes_closed: list[Callable[[], None]] = []


class Connection:
    """An open place to run work, from `connect`. Close it, or use it in a `with` block.

    Attributes
    ----------
    client : distributed.Client or None
        None for "sync", "threads" and "processes".
    dashboard_url : str or None
    """

    def __init__(self, scheduler: Scheduler, cleanup: ExitStack) -> None:
        self._scheduler, self._cleanup = scheduler, cleanup
        self.client = scheduler.client if isinstance(scheduler, ClientScheduler) else None
        self.dashboard_url: str | None = (self.client and self.client.dashboard_link) or None

    @property
    def workers(self) -> int:
        """How many items run at once."""
        if self._scheduler.workers or self.client is None:
            return self._scheduler.workers or 1
        return sum(self.client.nthreads().values())

    def close(self) -> None:
        """Restore the previous scheduler, and close what `connect` opened."""
        atexit.unregister(self.close)
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        if isinstance(self._scheduler, LocalScheduler):
            return f"<Connection {self._scheduler.kind}, {self._scheduler.workers} at once>"
        return f"<Connection to a cluster, dashboard at {self.dashboard_url}>"


def connect(
    target: Any = "local", *, workers: int | None = None, quiet: bool = False, **options: Any
) -> Connection:
    """Say where work runs, by setting Dask's current scheduler until the connection is closed.

    Parameters
    ----------
    target
        "sync" or "threads" (in this process); "processes" (in child processes); "local" (a cluster
        on this machine, with a dashboard); a scheduler's address or file; a `Cluster` or `Client`.
    workers
        How many items run at once. By default, one a core, or all that the cluster offers.
    quiet
        Do not print the dashboard's address.
    **options
        For "processes" and "local", `memory_limit` for all items together, such as "8GB". For
        "local", `dashboard_address`. For an address, a file or a `Cluster`, those of `Client`.
    """
    with ExitStack() as cleanup:
        # First, so that it is restored last: a default client sets and resets it too.
        cleanup.enter_context(dask.config.set(scheduler=dask.config.get("scheduler", None)))
        scheduler = _open(target, workers, options, cleanup, as_default=True)
        dask.config.set(scheduler=scheduler)
        if isinstance(scheduler, LocalScheduler):
            cleanup.callback(_close_local, scheduler)
        elif not quiet:
            _announce(scheduler.client)
        connection = Connection(scheduler, cleanup.pop_all())
    # It stays open without a `with` block or a variable, until the script ends.
    atexit.register(connection.close)
    return connection


def choose_scheduler(choice: Any, cleanup: ExitStack) -> Scheduler:
    """Choose as Dask does: the argument, the configuration, the current client, then "processes".

    A cluster that had to be opened for this run is closed by `cleanup`.
    """
    choice = choice if choice is not None else dask.config.get("scheduler", None)
    if isinstance(choice, Connection):
        choice = choice._scheduler
    if isinstance(choice, LocalScheduler):
        return choice
    if isinstance(choice, ClientScheduler):
        return _for_client(choice.client, choice.workers)
    if choice is None or choice in ("distributed", "dask.distributed"):
        client = _current_client()
        if client is None and choice is not None:
            raise InputError(f"The scheduler is {choice!r}, but no Client is open.")
        choice = client or "processes"
    if _is_distributed(owner := getattr(choice, "__self__", choice), "Client"):
        return _for_client(owner, None)
    if callable(choice) or hasattr(choice, "submit"):
        get = dask.base.get_scheduler(scheduler=choice)
        return LocalScheduler("threads", default_workers(), get=get)
    scheduler = _open(choice, None, {}, cleanup, as_default=False)
    if isinstance(scheduler, ClientScheduler):
        _announce(scheduler.client)
    return scheduler


def is_connected() -> bool:
    """Tell whether the user has said where work runs."""
    return dask.config.get("scheduler", None) is not None or _current_client() is not None


def current_workers() -> int:
    """Count the items that the current scheduler runs at once."""
    with ExitStack() as cleanup:
        return max(1, Connection(choose_scheduler(None, cleanup), cleanup).workers)


def _open(
    target: Any, workers: int | None, options: dict[str, Any], cleanup: ExitStack, as_default: bool
) -> Scheduler:
    if workers is not None:
        workers = whole_number("workers", workers, 1)
    if isinstance(target, str) and target in _LOCAL_KINDS:
        kind = _LOCAL_KINDS[target]
        _allow_only(options, target, ["memory_limit"] if kind == "processes" else [])
        count = 1 if kind == "sync" else workers or default_workers()
        return LocalScheduler(kind, count, _memory_limit(options))
    if _is_distributed(target, "Client"):
        _allow_only(options, "a Client", [])
        return _for_client(target, workers)
    if target == "local":
        from shoal.cluster import local

        _allow_only(options, target, ["memory_limit", "dashboard_address"])
        cluster = local.running(
            workers or default_workers(),
            _memory_limit(options) or machine.memory(),
            options.get("dashboard_address", setting("dashboard-address")),
            as_default,
        )
        return ClientScheduler(cleanup.enter_context(cluster))
    client = _dial(target, {"timeout": 10, "set_as_default": as_default, **options})
    cleanup.callback(client.close)
    return _for_client(client, workers)


def _dial(target: Any, options: dict[str, Any]) -> "Client":
    if isinstance(target, str | os.PathLike) and os.path.isfile(target):
        options = {"scheduler_file": os.fspath(target), **options}
    elif hasattr(target, "scheduler_address") or (isinstance(target, str) and ":" in target):
        options = {"address": target, **options}
    else:
        raise InputError(
            f'Cannot connect to {target!r}. Use "sync", "threads", "processes", "local", '
            "a scheduler's address or file, or a Cluster or Client."
        )
    from distributed import Client

    try:
        return Client(**options)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"Cannot reach a scheduler at {target}: {error}") from error


def _for_client(client: "Client", workers: int | None) -> ClientScheduler:
    if client.asynchronous:
        raise InputError("This Client is asynchronous. Use `await client.compute(job)` with it.")
    if client.status in ("closing", "closed"):
        raise InputError("This Client is closed. Connect again.")
    return ClientScheduler(client, workers)


def _close_local(scheduler: LocalScheduler) -> None:
    scheduler.close()
    if scheduler.kind == "processes":
        for callback in on_processes_closed:
            callback()


def _announce(client: "Client") -> None:
    if client.dashboard_link:
        print(f"Dashboard: {client.dashboard_link}", file=sys.stderr, flush=True)


def _current_client() -> "Client | None":
    if "distributed" not in sys.modules:  # Importing it to ask would double our start-up time.
        return None
    from distributed import Client

    try:
        return Client.current()
    except ValueError:
        return None


def _is_distributed(value: object, class_name: str) -> bool:
    module = sys.modules.get("distributed")
    return module is not None and isinstance(value, getattr(module, class_name))


def _allow_only(options: dict[str, Any], target: str, known: list[str]) -> None:
    if unknown := sorted(options.keys() - known):
        takes = ", ".join(["workers", *known])
        raise InputError(f"Connecting to {target} takes {takes}, but not {unknown[0]}.")


def _memory_limit(options: dict[str, Any]) -> int | None:
    limit = options.get("memory_limit")
    try:
        return None if limit is None else whole_number("memory_limit", parse_bytes(limit), 1)
    except (ValueError, AttributeError):
        raise InputError(f'memory_limit must be a size such as "8GB", not {limit!r}.') from None
