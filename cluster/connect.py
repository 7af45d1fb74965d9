"""`connect`, which says where work runs, and the choice of a scheduler for one run."""

import atexit
import html
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Self

import dask.base
import dask.config

from shoal._errors import InputError
from shoal._imported import is_a
from shoal.cluster.dashboard.address import announce
from shoal.cluster.schedulers import ClientScheduler, LocalScheduler, Scheduler, default_workers
from shoal.cluster.targets import for_client, open_target, resolve_profile, usable

if TYPE_CHECKING:
    from distributed import Client

#: Called when a connection to "processes" closes. Whoever keeps child processes adds to it.
on_processes_closed: list[Callable[[], None]] = []


class Connection:
    """An open place to run work, from `connect`. Close it, or use it in a `with` block.

    Attributes
    ----------
    client : distributed.Client or None
        None for "sync", "threads" and "processes". If `connect` started the scheduler and it has
        died, this is the client of a new one.
    dashboard_url : str or None
        The page's address for you. It holds a token only if the page cannot tell who you are.
    """

    def __init__(self, scheduler: Scheduler, cleanup: ExitStack) -> None:
        self._scheduler, self._cleanup = scheduler, cleanup
        self.dashboard_url = scheduler.dashboard_url

    @property
    def client(self) -> "Client | None":
        return self._scheduler.client if isinstance(self._scheduler, ClientScheduler) else None

    @property
    def workers(self) -> int:
        """How many items run at once. On a batch queue, how many do once its jobs have started."""
        return self._known_workers() or (sum(self.client.nthreads().values()) if self.client else 1)

    @property
    def shareable_url(self) -> str | None:
        """The page's address with its token, with which anyone who can reach it may read it."""
        if isinstance(self._scheduler, LocalScheduler):
            page = self._scheduler.page
            return page.invitation.for_anyone(page.url) if page else None
        from shoal.cluster.scheduler_plugin import install_plugin

        return self.dashboard_url and install_plugin(self._scheduler.client).for_anyone(
            self.dashboard_url
        )

    def close(self) -> None:
        """Restore the previous scheduler, and close what `connect` opened."""
        atexit.unregister(self.close)
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        dashboard = f", dashboard at {self.dashboard_url}" if self.dashboard_url else ""
        return f"<Connection to {self._description()}{dashboard}>"

    def _repr_html_(self) -> str:
        url = html.escape(self.dashboard_url or "")
        link = f' <a href="{url}" target="_blank">Dashboard</a>' if url else ""
        return f"<p><b>Connection</b> to {html.escape(self._description())}.{link}</p>"

    def _known_workers(self) -> int | None:
        return self._scheduler.workers or getattr(self._scheduler, "planned", None)

    def _description(self) -> str:
        at_once = f", {count} at once" if (count := self._known_workers()) else ""
        return f"{getattr(self._scheduler, 'kind', 'a cluster')}{at_once}"


def connect(
    target: Any = "local", *, workers: int | None = None, quiet: bool = False, **options: Any
) -> Connection:
    """Say where work runs, by setting Dask's current scheduler until the connection is closed.

    Parameters
    ----------
    target
        "sync" or "threads" (in this process); "processes" (in child processes); "local" (a cluster
        on this machine); "slurm", "pbs", "sge", "lsf" or "htcondor"; the name of a profile in
        Dask's configuration; a scheduler's address or file; a `Cluster` or `Client`.
    workers
        How many items run at once. By default, one a core, or all that the cluster offers. On a
        batch queue, enough jobs are kept for so many.
    quiet
        Do not print the dashboard's address.
    dashboard : bool
        Whether runs are shown on a page. By default, only on a cluster.
    dashboard_address : str
    gpus : int
        GPUs on this machine, or in each batch job. Each runs one item at a time.
    cores_per_item : int
        Threads for each item's native libraries, with as many fewer items at once.
    memory_limit
        For "processes" and "local": for all items together, such as "8GB".
    max_jobs : int
        On a batch queue: scale with the work, from no job up to so many.
    max_memory
        On a batch queue: try an item that runs out of memory in larger jobs, up to this size.
    groups : dict
        On a batch queue: names for several kinds of job, each with its own options. A step runs in
        the first that meets its `resources`.
    host : str
        On a batch queue: this machine's name or address, as the compute nodes reach it.
    **options
        On a batch queue, dask-jobqueue's, such as `queue`, `account`, `cores`, `memory` and
        `walltime`. For an address, a file or a `Cluster`, those of `Client`.

    Notes
    -----
    A cluster of your own needs shoal and the same Python version on its scheduler and workers. Give
    each Dask worker a thread for each core, and declare its GPUs with `--resources GPU=1`. If the
    cluster scales with `adapt()`, it is told how much work is left.

    On a batch queue, an option comes from the call, else the profile, else dask-jobqueue's
    configuration. `processes` and `nanny` have no effect. `security` is True for throw-away TLS
    keys, a `distributed.Security`, or False. Keys go in `shared_temp_directory`, which the nodes
    must see. Jobs are cancelled on SIGTERM or a closed terminal only if `connect` was called on the
    main thread, and you have no signal handler of your own.

    A group has at most one job unless it has `max_jobs`, and keeps its jobs while idle only if it
    has `workers`. `host`, `security`, `scheduler_options`, `dashboard_address` and
    `shared_temp_directory` cannot differ between groups.

    `max_memory` does not apply to a full GPU, under `dask.compute`, or to your own Dask graphs.
    With `gpus` or `cores_per_item`, items run in child processes whatever `releases_gil` says. BLAS
    may round differently with another `cores_per_item`.
    """
    with ExitStack() as cleanup:
        # First, so that it is restored last: a default client sets and resets it too.
        cleanup.enter_context(dask.config.set(scheduler=dask.config.get("scheduler", None)))
        given = options if workers is None else {"workers": workers, **options}
        scheduler = open_target(target, given, cleanup, as_default=True)
        dask.config.set(scheduler=scheduler)
        if isinstance(scheduler, LocalScheduler):
            cleanup.callback(_close_local, scheduler)
        if not quiet:
            _announce(scheduler)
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
    if isinstance(choice, ClientScheduler):
        usable(choice.client)
    if isinstance(choice, LocalScheduler | ClientScheduler):
        return choice
    if choice is None or choice in ("distributed", "dask.distributed"):
        client = _current_client()
        if client is None and choice is not None:
            raise InputError(f"The scheduler is {choice!r}, but no Client is open.")
        choice = client or "processes"
    if is_a(owner := getattr(choice, "__self__", choice), "distributed", "Client"):
        return for_client(owner, None)
    if callable(choice) or hasattr(choice, "submit"):
        get = dask.base.get_scheduler(scheduler=choice)
        return LocalScheduler("threads", default_workers(), get=get)
    scheduler = open_target(choice, {}, cleanup, as_default=False)
    _announce(scheduler)
    return scheduler


def is_connected() -> bool:
    """Tell whether the user has said where work runs."""
    return dask.config.get("scheduler", None) is not None or _current_client() is not None


def current_workers() -> int:
    """Count the items that the current scheduler runs at once."""
    with ExitStack() as cleanup:
        return max(1, Connection(choose_scheduler(None, cleanup), cleanup).workers)


def has_gpus() -> bool:
    """Tell whether the current connection was given GPUs, for a step that can do without one.

    That is by `gpus=`, or by Dask workers that declare some. Nothing is started to find out.
    """
    choice = dask.config.get("scheduler", None)
    if isinstance(choice, str) and choice not in ("distributed", "dask.distributed"):
        options = resolve_profile(choice, {})[1]
        groups = (options.get("groups") or {}).values()
        return any((own or {}).get("gpus") for own in (options, *groups))
    with ExitStack() as cleanup:
        scheduler = choose_scheduler(None, cleanup)
        if isinstance(scheduler, LocalScheduler):
            return bool(scheduler.resources.gpus_per_item)
        from shoal.cluster.scheduler_plugin import were_gpus_given

        return scheduler.client.run_on_scheduler(were_gpus_given)


def _close_local(scheduler: LocalScheduler) -> None:
    scheduler.close()
    if scheduler.kind == "processes":
        for callback in on_processes_closed:
            callback()


def _announce(scheduler: Scheduler) -> None:
    if scheduler.dashboard_url:
        announce(scheduler.dashboard_url, on_login_node=bool(getattr(scheduler, "planned", None)))


def _current_client() -> "Client | None":
    if "distributed" not in sys.modules:  # Importing it to ask would double our start-up time.
        return None
    from distributed import Client

    try:
        return Client.current()
    except ValueError:
        return None
