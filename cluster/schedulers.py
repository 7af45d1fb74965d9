"""The two kinds of scheduler that a run can be given: Dask's local ones, and a `Client`."""

import os
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import dask.local
import dask.threaded

from shoal.cluster import machine
from shoal.cluster.resources import Resources
from shoal.cluster.sessions import Sessions

if TYPE_CHECKING:
    from distributed import Client

    from shoal.cluster.dashboard.server import PageServer

_thread = threading.local()


@dataclass(frozen=True)
class LocalScheduler:
    """Dask's local scheduler on a pool of threads. Calling it computes a graph, as `get` does."""

    #: "sync", "threads", or "processes" if tasks are to hand users' code to child processes.
    kind: str
    workers: int
    resources: Resources = field(default_factory=Resources)
    #: A scheduler function of the user's own, to run each chunk's graph.
    get: Callable[..., Any] | None = None
    #: Gives it a pool of its own, so that its tasks never wait for others'.
    owner: str = ""
    page: "PageServer | None" = field(default=None, compare=False)

    @property
    def dashboard_url(self) -> str | None:
        return self.page.url if self.page else None

    def __getstate__(self) -> dict[str, Any]:
        return vars(replace(self, page=None))  # Dask pickles its configuration for new workers.

    @property
    def isolates(self) -> bool:
        return self.kind == "processes"

    @property
    def threads(self) -> int:
        return self.resources.threads_for(self.workers)

    def __call__(self, graph: Any, keys: Any, **options: Any) -> Any:
        options.pop("num_workers", None)
        if self.kind == "sync" or running_scheduler():  # A thread must not wait for its own pool.
            return dask.local.get_sync(graph, keys, **options)
        return dask.local.get_async(
            self.submit,
            self.workers,
            graph,
            keys,
            pack_exception=dask.threaded.pack_exception,
            **options,
        )

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Call a function on the pool, which all runs on equal schedulers share."""
        future: Future[Any] = Future()
        with _pools_lock:
            if self not in _pools:
                _pools[self] = queue.SimpleQueue()
                for _ in range(self.threads):
                    # Daemons: an executor's threads would hold up the exit until an item ended.
                    threading.Thread(target=self._serve, args=(_pools[self],), daemon=True).start()
            _pools[self].put((future, function, arguments))
        return future

    @contextmanager
    def seceded(self) -> Iterator[None]:
        """Give the pool another thread while this one, which is the pool's, waits for it."""
        if calls := _pools.get(self):
            threading.Thread(target=self._serve, args=(calls,), daemon=True).start()
        try:
            yield
        finally:
            if calls:
                calls.put(None)

    def close(self) -> None:
        """End the pool's threads once they have run what is queued."""
        with _pools_lock:
            if calls := _pools.pop(self, None):
                for _ in range(self.threads):
                    calls.put(None)

    def _serve(self, calls: "queue.SimpleQueue[Any]") -> None:
        _thread.scheduler = self
        while call := calls.get():
            fulfil(*call)
            del call


@dataclass(frozen=True)
class ClientScheduler:
    """A `distributed` client, and the most items to run on it at once.

    It stands for the client in Dask's configuration, which takes anything with a `get` and "Client"
    in its name. A client itself cannot be pickled, as the configuration is for each new worker.
    """

    sessions: Sessions
    workers: int | None = None
    #: Where runs are shown, unless they are not to be.
    dashboard_url: str | None = None
    #: The most items at once that a batch queue will be asked for.
    planned: int | None = None
    on_this_machine: bool = False
    asynchronous = False

    @property
    def client(self) -> "Client":
        return self.sessions.client

    @property
    def get(self) -> Callable[..., Any]:
        return self.client.get

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


Scheduler = LocalScheduler | ClientScheduler

_pools: dict[LocalScheduler, "queue.SimpleQueue[Any]"] = {}
_pools_lock = threading.Lock()
os.register_at_fork(after_in_child=_pools.clear)


class DefaultGet:
    """What `dask.compute(job)` uses when nothing else is set: "processes".

    It equals Dask's threaded `get`, which it is but for the pool, because Dask refuses to compute
    collections together unless their default schedulers are equal.
    """

    def __call__(self, graph: Any, keys: Any, **options: Any) -> Any:
        workers = options.get("num_workers") or default_workers()
        return LocalScheduler("processes", workers)(graph, keys, **options)

    def __eq__(self, other: object) -> bool:
        return other is dask.threaded.get or isinstance(other, DefaultGet)

    def __hash__(self) -> int:
        return hash(dask.threaded.get)


def default_workers() -> int:
    return dask.config.get("num_workers", None) or machine.cores()


def fulfil(future: Future[Any], function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    """Put a call's result or error in `future`, unless that was cancelled."""
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)


def running_scheduler() -> LocalScheduler | None:
    """Return the local scheduler that owns this thread, if one does."""
    return getattr(_thread, "scheduler", None)


def running_worker() -> Any:
    """Return the `distributed` worker whose task this thread is running, if it is running one."""
    if "distributed" not in sys.modules:
        return None
    from distributed import get_worker

    try:
        return get_worker()
    except ValueError:
        return None


@contextmanager
def scheduler_of_task() -> Iterator[Any]:
    """Yield where this task runs, giving up its own place there, so that it can wait for more."""
    if running_worker():
        from distributed import worker_client

        with worker_client() as client:
            yield client
    elif scheduler := running_scheduler():
        with scheduler.seceded():
            yield scheduler
    else:  # One of Dask's own local schedulers.
        is_pooled = threading.current_thread().name.startswith("ThreadPoolExecutor")
        yield "threads" if is_pooled else "sync"


def task_is_cancelled() -> bool:
    """Tell whether nobody wants this thread's task any more, as when its client has died."""
    worker = running_worker()
    task = worker and worker.state.tasks.get(worker.get_current_task())
    return bool(task and task.state == "cancelled")
