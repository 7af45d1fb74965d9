"""How many more chunks may start, given the workers' threads and the stages' demands."""

import math

from shoal.cluster.resources import Demand, unmet
from shoal.pipeline.driver.backends.base import Backend
from shoal.pipeline.plan.nodes import Stage


class Slots:
    """Chunks queue behind busy threads, to hide the round trip, unless some stage has a demand.

    Then a thread is given only when it is free, and so goes to the latest stage that has work.
    """

    def __init__(self, backend: Backend, most_chunks: int | None) -> None:
        self._backend, self._most_chunks = backend, most_chunks or 1 << 30
        self._is_rationed = False
        #: Those of the chunks in flight, and those that are kept for one which needs several.
        self.taken = self.kept = 0
        #: The demands that some worker has been able to meet. Such a worker may be restarting.
        self._met: set[Demand] = set()

    @property
    def free(self) -> int:
        window = self._backend.threads if self._is_rationed else self._backend.window
        return min(window, self._most_chunks) - self.taken - self.kept

    def expect(self, stage: Stage) -> None:
        """Hear of a stage before any work, and refuse it if no worker could run it."""
        self._is_rationed |= stage.demand != Demand()
        self.at_once(stage)

    def at_once(self, stage: Stage) -> int:
        """Return how many of a stage's chunks can run at the same time."""
        backend, demand = self._backend, stage.demand
        if not self._is_rationed:
            return backend.workers
        workers = backend.resources()
        room = sum(min(threads, resources.room_for(demand)) for threads, resources in workers)
        if room:
            self._met.add(demand)
        elif workers and demand not in self._met:
            raise unmet(stage.name, demand, [resources for _, resources in workers])
        return int(max(1, min(room, backend.threads, demand.max_concurrent or math.inf)))

    def width(self, stage: Stage) -> int:
        """Return how many threads one of its chunks stands for."""
        if not stage.demand.cores:
            return 1
        each = min((x.cores_per_item for _, x in self._backend.resources()), default=1)
        return min(math.ceil(stage.demand.cores / each), self._backend.threads)

    def admits(self, stage: Stage, running: int) -> bool:
        """Tell whether a stage that has work, and so many chunks in flight, may start another."""
        if self._is_rationed and running >= self.at_once(stage):
            return False
        if self.free < self.width(stage):
            self.kept += max(self.free, 0)
            return False
        return True
