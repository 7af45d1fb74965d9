"""The loop's view of a scheduler."""

import queue
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

from dask.task_spec import List, Task, TaskRef
from dask.typing import Key

from shoal.cluster.allocation import Cause
from shoal.cluster.groups import Group, Wants
from shoal.cluster.resources import Resources
from shoal.pipeline.environment.driver import DriverEnvironment
from shoal.pipeline.monitor.events import WorkerStatus
from shoal.pipeline.plan.from_dask import Graph
from shoal.pipeline.serialize.memmaps import Maps
from shoal.pipeline.store.segments import Receipt
from shoal.pipeline.worker.loaded_stage import LoadedStage
from shoal.pipeline.worker.parts import ChunkRequest, Outcome

Inbox = queue.SimpleQueue[Any]


class Block(NamedTuple):
    """A chunk's one unit, as the result of `key` in the user's own graph."""

    key: Key
    tasks: Graph
    #: What `Backend.hold` gave for the keys that `tasks` read but do not hold.
    inputs: dict[Key, Any]


class WorkerLost(Exception):
    """A task was given up, because the workers that ran it went."""

    def __init__(self, cause: Cause) -> None:
        #: Why the last of them went.
        self.cause = cause


class SchedulerLost(WorkerLost):
    """The scheduler has gone, or has forgotten the run, which is no unit's fault."""

    def __init__(self) -> None:
        super().__init__(Cause.IMPOSED)


class Backend(ABC):
    """Runs the tasks that the loop lets in. What tasks tell their context arrives in the inbox."""

    #: Whether users' code can run in child processes, and whether tasks leave this process.
    isolates: bool
    remote: bool
    #: Whether even kernels must, and whether workers may see other files than we do.
    always_isolates = elsewhere = False
    #: Whether the workers may well be on this machine, and so see its temporary folder.
    may_be_here = True
    maps: Maps = "by file"
    #: How many units can run at once, and how many chunks to keep in flight for that.
    workers: int
    window: int
    #: How many could run at once if none needed a GPU.
    threads: int
    #: The length of a chunk that makes this scheduler's overhead negligible.
    chunk_seconds: float
    #: Below this length, a task's overhead outweighs any gain in balance.
    least_chunk_seconds: float

    @abstractmethod
    def submit(
        self, key: Key, loaded: LoadedStage, request: ChunkRequest, items: Any, isolate: bool
    ) -> Future[Outcome]:
        """Start a chunk. `items` is a sequence, pickled or not, `StoredItems` or a `Block`."""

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
    def refresh(self, wants: Callable[[], list[Wants]]) -> WorkerStatus | None:
        """About once a second, say how many items could run at once, and return the workers."""

    @abstractmethod
    def inspect(self, worker: str, units: list[tuple[int, int]]) -> None:
        """Have what these units are doing, each a stage and a position, brought to the inbox."""

    @abstractmethod
    def resources(self, group: str) -> list[tuple[int, Resources]]:
        """Return the threads and resources of each of a group's workers."""

    def groups(self) -> list[Group]:
        """Return the shapes of a batch cluster's jobs. Other workers are all in the group ""."""
        return []

    def running_here(self) -> list[tuple[int, int, float]]:
        """Return the stage, the position and the age of each unit on this process's threads."""
        return []

    def share_environment(self, driver: DriverEnvironment) -> None:  # noqa: B027
        """Give the workers what they need of the driver before any task."""

    def expect_paths(self, loaded: LoadedStage, paths: list[str]) -> None:  # noqa: B027
        """Hear of files that workers must see before they start on a stage."""

    def made_progress(self) -> None:  # noqa: B027
        """Hear that a task of a whole graph has ended for the first time."""

    def collect_messages(self) -> None:  # noqa: B027
        """Bring to the inbox all that tasks have told their contexts so far."""

    def release(self, loaded: LoadedStage) -> None:
        """Hear that a stage has ended."""
        loaded.release()

    def holds(self, segment: str) -> bool:
        """Tell whether Dask has a segment, because the worker that made it could not store it."""
        return False

    def fetch_segment(self, segment: str, receipt: Receipt | None = None) -> bytes:
        """Return a segment that Dask has, or raise `Damaged` for the receipt."""
        raise NotImplementedError

    def drop_segment(self, segment: str) -> None:
        raise NotImplementedError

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


def chunk_graph(
    key: Key, function: Callable[..., Any], needed: Any, items: Any, *arguments: Any
) -> Graph:
    """Return the graph in which `key` is `function(needed, items, *arguments)`.

    Only `needed` may refer to Dask's other keys.
    """
    if not isinstance(items, Block):
        return {key: Task(key, _Call(key, function, items, *arguments), needed)}
    call = _Call(key, function, *arguments)
    return {**items.tasks, key: Task(key, call, needed, List(TaskRef(items.key)))}
