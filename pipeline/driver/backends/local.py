"""The backend for Dask's local schedulers."""

import os
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import cached_property
from typing import Any

import dask.local
from dask.task_spec import DataNode
from dask.typing import Key

from shoal.cluster.groups import Wants
from shoal.cluster.resources import Resources
from shoal.cluster.schedulers import LocalScheduler, fulfil
from shoal.pipeline.driver.backends.base import (
    Backend,
    Block,
    Inbox,
    chunk_graph,
)
from shoal.pipeline.driver.caller_thread import CallerThreadQueue
from shoal.pipeline.isolation.pool import children
from shoal.pipeline.isolation.usage import Meter
from shoal.pipeline.monitor.events import UnitsInspected, WorkerStatus
from shoal.pipeline.plan.from_dask import Graph
from shoal.pipeline.worker.context import TaskContext
from shoal.pipeline.worker.loaded_stage import LoadedStage
from shoal.pipeline.worker.parts import ChunkRequest, Outcome
from shoal.pipeline.worker.task import run_chunk


class _InboxContext(TaskContext):
    def __init__(self, scheduler: LocalScheduler, inbox: Inbox) -> None:
        super().__init__(scheduler.resources)
        self._inbox = inbox

    def tell(self, message: Any) -> None:
        self._inbox.put(message)


#: Those of this process's runs, which may share a pool.
_open: "weakref.WeakSet[LocalBackend]" = weakref.WeakSet()
_open_lock = threading.Lock()


class LocalBackend(Backend):
    remote = False

    def __init__(
        self, scheduler: LocalScheduler, inbox: Inbox, caller_queue: CallerThreadQueue
    ) -> None:
        self._scheduler, self._serial = scheduler, scheduler.kind == "sync"
        self._pool = caller_queue if self._serial else scheduler
        self._context = _InboxContext(scheduler, inbox)
        self.isolates, self.workers = scheduler.isolates, scheduler.workers
        self.threads = scheduler.threads
        self.window = 1 if self._serial else 2 * self.workers
        self.chunk_seconds = max(0.1, 0.002 * self.workers)
        self.least_chunk_seconds = self.chunk_seconds / 20
        self.always_isolates = scheduler.resources.needs_children
        self._meter, self._refreshed = Meter(), 0.0
        with _open_lock:
            _open.add(self)

    def resources(self, group: str) -> list[tuple[int, Resources]]:
        return [(self.threads, self._resources)]

    @cached_property
    def _resources(self) -> Resources:
        return self._scheduler.resources.found()._replace(has_children=self.isolates)

    def refresh(self, wants: Callable[[], list[Wants]]) -> WorkerStatus | None:
        now, is_first = time.monotonic(), not self._refreshed
        if now - self._refreshed < 1:
            return None
        self._refreshed = now
        if is_first:  # A short run is spared the measuring.
            return WorkerStatus(self.workers, taken=self._taken())
        cpu, memory = self._meter.read(children.pids(), own=os.getpid())
        usage = {"cpu": cpu, "memory": memory, "memory_limit": self._context.memory_limit}
        this = {"name": "this machine", "address": "", "status": "running", "slots": self.workers}
        worker = {**this, **usage, "running": self._context.running()}
        return WorkerStatus(self.workers, [worker], taken=self._taken())

    def _taken(self) -> int:
        with _open_lock:
            others = [x for x in _open if x is not self and x._pool == self._pool]
        return min(self.workers, sum(len(x._context.running()) for x in others))

    def inspect(self, worker: str, units: list[tuple[int, int]]) -> None:
        self._context.tell(UnitsInspected(self._context.inspect(units)))

    def submit(
        self, key: Key, loaded: LoadedStage, request: ChunkRequest, items: Any, isolate: bool
    ) -> Future[Outcome]:
        graph = chunk_graph(key, _run_chunk, self._context, items, loaded, request, isolate)
        if isinstance(items, Block):
            graph.update(_as_data(items.inputs))
        return self._pool.submit(self._scheduler.get or _get_on_this_thread, graph, key)

    def running_here(self) -> list[tuple[int, int, float]]:
        return [] if self.isolates else [x for x in self._context.running() if x[1] >= 0]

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

    def close(self) -> None:
        self.stop()
        if self.running_here():  # Those threads are lost to later runs, which get new ones.
            self._scheduler.close()


def _run_chunk(
    context: TaskContext,
    items: Sequence[Any],
    loaded: LoadedStage,
    request: ChunkRequest,
    isolate: bool,
) -> Outcome:
    return run_chunk(loaded, request, items, context, isolate)


def _get_on_this_thread(graph: Graph, keys: Any) -> Any:
    # Without `callbacks`, Dask swaps a global, which threads would trample.
    return dask.local.get_sync(graph, keys, callbacks=[])


def _as_data(values: dict[Key, Any]) -> Graph:
    return {key: DataNode(key, value) for key, value in values.items()}
