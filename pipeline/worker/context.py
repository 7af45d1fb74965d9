"""The place where chunks run: its limits, what is running there, and its line to the driver."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from shoal.cluster import machine
from shoal.cluster.allocation import allocation
from shoal.cluster.resources import Resources
from shoal.cluster.schedulers import running_scheduler, running_worker, task_is_cancelled
from shoal.pipeline.isolation import output
from shoal.pipeline.isolation.protocol import CURRENT, STARTED, STOP, ProgressMarker
from shoal.pipeline.worker.parts import ChunkRequest


class TaskContext:
    def __init__(self, memory_limit: int | None = None, resources: Resources | None = None) -> None:
        if memory_limit:
            self.memory_limit = memory_limit
        self.resources = resources or Resources()
        self._stopped = False
        self._boards: dict[int, tuple[ChunkRequest, ProgressMarker]] = {}
        self._warned: dict[Any, Any] = {}

    @cached_property
    def memory_limit(self) -> int:
        """Found when first needed: reading the control groups is a quarter of a short run."""
        return machine.memory()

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
        return TaskContext, (self.memory_limit, self.resources)


def context_of_task() -> tuple[TaskContext, bool]:
    """Return a context for a task that no run loop started, and whether it should use children."""
    if worker := running_worker():
        return TaskContext(worker.memory_manager.memory_limit, allocation.resources), True
    if scheduler := running_scheduler():
        return TaskContext(scheduler.memory_limit, scheduler.resources), scheduler.isolates
    return TaskContext(), False


def move_if_job_is_ending() -> None:
    """Have Dask run this task on another worker, if this one's batch job is being ended."""
    if allocation.revoked:
        from distributed import Reschedule

        raise Reschedule
