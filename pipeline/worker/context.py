"""The place where chunks run: its limits, what is running there, and its line to the driver."""

import _thread
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from shoal.cluster import machine
from shoal.cluster.allocation import allocation
from shoal.cluster.resources import Demand, Resources, unmet
from shoal.cluster.schedulers import running_scheduler, running_worker, task_is_cancelled
from shoal.pipeline.isolation import output
from shoal.pipeline.isolation.protocol import STOP, ProgressMarker
from shoal.pipeline.isolation.supervisor import Child
from shoal.pipeline.worker.inspection import Inspection
from shoal.pipeline.worker.parts import ChunkRequest
from shoal.pipeline.worker.slot import Slot


class TaskContext:
    def __init__(self, resources: Resources = Resources()) -> None:  # noqa: B008
        self.resources = resources
        self._stopped = False
        self._slots: list[Slot] = []
        self._reading = threading.Lock()
        self._warned: dict[Any, Any] = {}

    @cached_property
    def memory_limit(self) -> int:
        """Found when first needed: reading the control groups is a quarter of a short run."""
        of_worker = (worker := running_worker()) and worker.memory_manager.memory_limit
        return of_worker or self.resources.memory or machine.memory()

    def stop(self) -> None:
        self._stopped = True
        for slot in self._slots.copy():
            slot.marker[STOP] = 1

    def check_in(self) -> bool:
        """Return whether to stop. A task that waits for a child calls this at every tick."""
        return self._stopped or allocation.revoked or task_is_cancelled()

    def tell(self, message: Any) -> None:
        output.repeat(message, self._warned)

    @contextmanager
    def occupied_by(self, request: ChunkRequest) -> Iterator[Slot]:
        """Count a chunk as running on this thread."""
        self._slots.append(slot := Slot(request))
        try:
            yield slot
        finally:
            self._slots.remove(slot)

    @contextmanager
    def showing(
        self, slot: Slot, marker: ProgressMarker, child: Child | None = None
    ) -> Iterator[None]:
        """Let `running`, `inspect` and `stop` reach the marker of a chunk."""
        with slot.following(marker, child):
            marker[STOP] = self._stopped
            yield

    def running(self) -> list[tuple[int, int, float]]:
        """Return the stage, the position and the age of what each busy slot is running.

        Outside a unit, the position is LOADING or BETWEEN_ITEMS.
        """
        attempts = [(slot.stage, slot.attempt()) for slot in self._slots.copy()]
        return [(stage, attempt.position, attempt.age) for stage, attempt in attempts]

    def inspect(self, units: Collection[tuple[int, int]]) -> list[Inspection]:
        """Return what these units, each a stage and a position, are doing. This never waits.

        The stacks are read in the background for the next call, so the first gives nothing.
        """
        slots = [x for x in self._slots.copy() if (x.stage, x.attempt().position) in units]
        found = [inspection for slot in slots if (inspection := slot.inspection())]
        if slots and self._reading.acquire(blocking=False):
            try:  # A `Thread` would wait to be started, and an item could count it.
                _thread.start_new_thread(self._read_stacks, (slots,))
            except RuntimeError:
                self._reading.release()
        return found

    def _read_stacks(self, slots: list[Slot]) -> None:
        try:
            for slot in slots:
                slot.read_stack()
        finally:
            self._reading.release()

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
