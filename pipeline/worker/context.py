"""The place where chunks run: its limits, what is running there, and its line to the driver."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from shoal.cluster import machine
from shoal.cluster.allocation import allocation
from shoal.cluster.resources import Demand, Resources, unmet
from shoal.cluster.schedulers import running_scheduler, running_worker, task_is_cancelled
from shoal.pipeline.isolation import output
from shoal.pipeline.isolation.protocol import CURRENT, STARTED, STOP, ProgressMarker
from shoal.pipeline.worker.parts import ChunkRequest


class TaskContext:
    def __init__(self, resources: Resources = Resources()) -> None:  # noqa: B008
        self.resources = resources
        self._stopped = False
        self._boards: dict[int, tuple[ChunkRequest, ProgressMarker]] = {}
        self._warned: dict[Any, Any] = {}

    @cached_property
    def memory_limit(self) -> int:
        """Found when first needed: reading the control groups is a quarter of a short run."""
        of_worker = (worker := running_worker()) and worker.memory_manager.memory_limit
        return of_worker or self.resources.memory or machine.memory()

    def stop(self) -> None:
        self._stopped = True
        for _, marker in list(self._boards.values()):
            marker[STOP] = 1

    def check_in(self) -> bool:
        """Return whether to stop. A task that waits for a child calls this at every tick."""
        return self._stopped or allocation.revoked or task_is_cancelled()

    def tell(self, message: Any) -> None:
        output.repeat(message, self._warned)

    @contextmanager
    def showing(self, request: ChunkRequest, marker: ProgressMarker) -> Iterator[None]:
        """Let `running` and `stop` reach the marker of a chunk."""
        self._boards[id(marker)] = request, marker
        marker[STOP] = self._stopped
        try:
            yield
        finally:
            del self._boards[id(marker)]

    def running(self) -> list[tuple[int, int, float]]:
        """Return the stage, the position and the age of each unit that is running."""
        now, found = time.monotonic(), []
        for request, marker in list(self._boards.values()):
            if 0 <= (offset := int(marker[CURRENT])) < len(request.positions):
                age = max(0.0, now - marker[STARTED])
                found.append((request.stage, int(request.positions[offset]), age))
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        return TaskContext, (self.resources,)


def context_of_task() -> tuple[TaskContext, bool]:
    """Return a context for a task that no run loop started, and whether it should use children."""
    if worker := running_worker():
        return TaskContext(allocation.resources_of(worker)), True
    if scheduler := running_scheduler():
        return TaskContext(scheduler.resources), scheduler.isolates
    return TaskContext(), False


def move_unless_it_fits(name: str, demand: Demand, context: TaskContext) -> None:
    """Have Dask run this task on a worker that can meet its demand, or raise if there is none."""
    if not demand.reserves or (here := context.resources.found()).room_for(demand):
        return
    if not (worker := running_worker()):
        raise unmet(name, demand, [here])
    from distributed import Reschedule, get_client

    from shoal.cluster.scheduler_plugin import bind_to_fitting_workers

    key = worker.get_current_task()
    others = get_client().run_on_scheduler(bind_to_fitting_workers, key, demand)
    raise unmet(name, demand, [here, *others]) if others else Reschedule


def move_if_job_is_ending() -> None:
    """Have Dask run this task on another worker, if this one's batch job is being ended."""
    if allocation.revoked:
        from distributed import Reschedule

        raise Reschedule
