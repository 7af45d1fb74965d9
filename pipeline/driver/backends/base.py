"""The loop's view of a scheduler, and the adapter for Dask's local ones."""

import os
import queue
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import dask.local
from dask.task_spec import DataNode, List, Task, TaskRef
from dask.typing import Key

from shoal.cluster.schedulers import LocalScheduler, fulfil
from shoal.pipeline.driver.caller_thread import CallerThreadQueue
from shoal.pipeline.environment.driver import DriverEnvironment
from shoal.pipeline.isolation.pool import children
from shoal.pipeline.isolation.usage import Meter
from shoal.pipeline.monitor.events import WorkerStatus
from shoal.pipeline.plan.from_dask import Graph
from shoal.pipeline.serialize.memmaps import Maps
from shoal.pipeline.worker.context import TaskContext
from shoal.pipeline.worker.parts import ChunkRequest
from shoal.pipeline.worker.task import LoadedStage, Outcome, run_chunk

Inbox = queue.SimpleQueue[Any]


class Block(NamedTuple):
    """A chunk's one unit, as the result of `key` in the user's own graph."""

    key: Key
    tasks: Graph
    #: What `Backend.hold` gave for the keys that `tasks` read but do not hold.
    inputs: dict[Key, Any]


class WorkerLost(Exception):
    """Dask gave up on a task, because the workers that ran it died."""

    def __init__(self, excused: bool) -> None:
        #: Whether the last of them went because its batch job was ended.
        self.excused = excused


class Backend(ABC):
    """Runs the tasks that the loop lets in. What tasks tell their context arrives in the inbox."""

    #: Whether users' code can run in child processes, and whether tasks leave this process.
    isolates: bool
    remote: bool
    #: Whether even kernels must, and whether workers may see other files than we do.
    always_isolates = elsewhere = False
    maps: Maps = "by file"
    #: How many units can run at once, and how many chunks to keep in flight for that.
    workers: int
    window: int
    #: The length of a chunk that makes this scheduler's overhead negligible.
    chunk_seconds: float
    #: Below this length, a task's overhead outweighs any gain in balance.
    least_chunk_seconds: float

    @abstractmethod
    def submit(
        self, key: Key, loaded: LoadedStage, request: ChunkRequest, items: Any, isolate: bool
    ) -> Future[Outcome]:
        """Start a chunk. `items` is a sequence, pickled or not, or a `Block`."""

    @abstractmethod
    def hold(self, graph: Graph, keys: list[Key], held: dict[Key, Any]) -> list[Any]:
        """Compute keys that several blocks read. Each result lasts while its handle is kept."""

    @abstractmethod
    def compute(self, graph: Graph, keys: list[Key], annotations: dict[str, Any]) -> Future[Any]:
        """Start a whole graph."""

    @abstractmethod
    def context(self) -> Any:
        """Return a context for a task, or something picklable that finds one when it is called."""

    @abstractmethod
    def stop(self) -> None:
        """Ask running tasks to return what they have."""

    @abstractmethod
    def refresh(self, slots_wanted: Callable[[], int]) -> WorkerStatus | None:
        """About once a second, say how many items could run at once, and return the workers."""

    def introduce(self, driver: DriverEnvironment) -> None:  # noqa: B027
        """Give the workers what they need of the driver before any task."""

    def expect_paths(self, paths: list[str]) -> None:  # noqa: B027
        """Hear of files that workers must see before they start on the next stage."""

    def collect_messages(self) -> None:  # noqa: B027
        """Bring to the inbox all that tasks have told their sites so far."""

    def keep_only(self, tokens: set[str]) -> None:  # noqa: B027
        """Hear which shared inputs may still be used."""

    def close(self) -> None:  # noqa: B027
        """Free all that the run left with the workers."""


class _Call:
    """A chunk's function and arguments. Dask would pickle them twice more to name its graph."""

    def __init__(self, key: Key, function: Callable[..., Any], *arguments: Any) -> None:
        self.key, self.function, self.arguments = key, function, arguments

    def __call__(self, *first: Any) -> Any:
        return self.function(*first, *self.arguments)

    def __dask_tokenize__(self) -> Key:
        return self.key


def chunk_graph(key: Key, items: Any, function: Callable[..., Any], *arguments: Any) -> Graph:
    """Return the graph in which `key` is `function(items, *arguments)`."""
    if not isinstance(items, Block):
        return {key: Task(key, _Call(key, function, items, *arguments))}
    return {
        **items.tasks,
        key: Task(key, _Call(key, function, *arguments), List(TaskRef(items.key))),
    }


class _InboxContext(TaskContext):
    def __init__(self, scheduler: LocalScheduler, inbox: Inbox) -> None:
        super().__init__(scheduler.memory_limit, scheduler.resources)
        self._inbox = inbox

    def tell(self, message: Any) -> None:
        self._inbox.put(message)


class LocalBackend(Backend):
    remote = False

    def __init__(
        self, scheduler: LocalScheduler, inbox: Inbox, caller_queue: CallerThreadQueue
    ) -> None:
        self._scheduler, self._serial = scheduler, scheduler.kind == "sync"
        self._pool = caller_queue if self._serial else scheduler
        self._context = _InboxContext(scheduler, inbox)
        self.isolates, self.workers = scheduler.isolates, scheduler.workers
        self.window = 1 if self._serial else 2 * self.workers
        self.chunk_seconds = max(0.1, 0.002 * self.workers)
        self.least_chunk_seconds = self.chunk_seconds / 20
        self.always_isolates = scheduler.resources.needs_children
        self._meter, self._refreshed = Meter(), 0.0

    def refresh(self, slots_wanted: Callable[[], int]) -> WorkerStatus | None:
        now, is_first = time.monotonic(), not self._refreshed
        if now - self._refreshed < 1:
            return None
        self._refreshed = now
        if is_first:  # A short run is spared the measuring.
            return WorkerStatus(self.workers)
        cpu, memory = self._meter.read(children.pids(), own=os.getpid())
        usage = {"cpu": cpu, "memory": memory, "memory_limit": self._context.memory_limit}
        this = {"name": "this machine", "address": "", "status": "running", "slots": self.workers}
        return WorkerStatus(self.workers, [{**this, **usage, "running": self._context.running()}])

    def submit(
        self, key: Key, loaded: LoadedStage, request: ChunkRequest, items: Any, isolate: bool
    ) -> Future[Outcome]:
        graph = chunk_graph(key, items, _run_chunk, loaded, request, self._context, isolate)
        if isinstance(items, Block):
            graph.update(_as_data(items.inputs))
        return self._pool.submit(self._scheduler.get or _get_on_this_thread, graph, key)

    def hold(self, graph: Graph, keys: list[Key], held: dict[Key, Any]) -> list[Any]:
        get = self._scheduler.get or self._scheduler
        return list(get({**graph, **_as_data(held)}, keys))

    def compute(self, graph: Graph, keys: list[Key], annotations: dict[str, Any]) -> Future[Any]:
        if self._serial:
            return self._pool.submit(_get_on_this_thread, graph, keys)
        future: Future[Any] = Future()
        call = (future, self._scheduler.get or self._scheduler, (graph, keys))
        threading.Thread(target=fulfil, args=call, daemon=True).start()
        return future

    def context(self) -> TaskContext:
        return self._context

    def stop(self) -> None:
        self._context.stop()

    close = stop


def _run_chunk(
    items: Sequence[Any],
    loaded: LoadedStage,
    request: ChunkRequest,
    context: TaskContext,
    isolate: bool,
) -> Outcome:
    return run_chunk(loaded, request, items, context, isolate)


def _get_on_this_thread(graph: Graph, keys: Any) -> Any:
    # Without `callbacks`, Dask swaps a global, which threads would trample.
    return dask.local.get_sync(graph, keys, callbacks=[])


def _as_data(values: dict[Key, Any]) -> Graph:
    return {key: DataNode(key, value) for key, value in values.items()}
