"""How many more chunks may start, given the workers' threads and the stages' demands."""

import math
from collections import Counter
from typing import NamedTuple

from shoal.cluster.groups import group_for, larger_group, more_memory
from shoal.cluster.resources import Demand, unmet
from shoal.pipeline.driver.backends.base import Backend
from shoal.pipeline.plan.nodes import Stage


class Place(NamedTuple):
    """The group of workers that runs a chunk, and what each of its units needs there."""

    group: str
    demand: Demand


class Slots:
    """Chunks queue behind busy threads, to hide the round trip, unless some stage has a demand.

    Then a thread is given only when it is free, and so goes to the latest stage that has work.
    Each group of workers is counted apart, so that one which is still queued holds up no other.
    """

    def __init__(self, backend: Backend, most_chunks: int | None) -> None:
        self._backend, self._most_chunks = backend, most_chunks or 1 << 30
        self._groups = backend.groups()
        self.has_groups = self._is_rationed = len(self._groups) > 1
        #: By group, those of the chunks in flight, and those kept for one which needs several.
        self.taken: Counter[str] = Counter()
        self.kept: Counter[str] = Counter()
        #: By group, the stage that has a chunk which must run with nothing beside it.
        self.alone: dict[str, object] = {}
        #: The demands that some worker has been able to meet. Such a worker may be restarting.
        self._met: set[Demand] = set()

    def expect(self, stage: Stage) -> None:
        """Hear of a stage before any work, and refuse it if no worker could run it."""
        self._is_rationed |= stage.demand != Demand()
        self.at_once(stage.name, self.place(stage))

    def place(self, stage: Stage, memory: int = 0) -> Place:
        """`memory` is for units that have run out of it, as `more_memory` gave it."""
        if not self._groups:
            return Place("", stage.demand)
        if (group := group_for(stage.demand, self._groups)) is None:
            raise unmet(stage.name, stage.demand, [x.resources for x in self._groups])
        if not memory:
            return Place(group.name, stage.demand)
        return Place(
            larger_group(group, memory, self._groups).name, stage.demand._replace(memory=memory)
        )

    def more_memory(self, stage: Stage, had: int, held: int = 0) -> int | None:
        """Return the memory with which to try a unit again, or None if there is no more."""
        group = group_for(stage.demand, self._groups)
        return group and more_memory(group, stage.demand, had, held, self._groups)

    def free(self, group: str) -> int:
        window = self._threads(group) if self._is_rationed else self._backend.window
        return (
            min(window - self.taken[group], self._most_chunks - self.taken.total())
            - self.kept[group]
        )

    @property
    def are_all_taken(self) -> bool:
        return all(
            self.free(x) <= 0 for x in [x.name for x in self._groups if x.base is None] or [""]
        )

    def has_workers(self, group: str) -> bool:
        return bool(self._backend.resources(group))

    def at_once(self, name: str, place: Place) -> int:
        """Return how many of a stage's chunks can run at the same time."""
        group, demand = place
        if not self._is_rationed:
            return self._backend.workers
        workers = self._backend.resources(group)
        room = sum(min(threads, resources.room_for(demand)) for threads, resources in workers)
        if room:
            self._met.add(demand)
        elif workers and not self._groups and demand not in self._met:
            raise unmet(name, demand, [resources for _, resources in workers])
        return int(max(1, min(room, self._threads(group), demand.max_concurrent or math.inf)))

    def width(self, place: Place) -> int:
        """Return how many threads one chunk stands for."""
        if not place.demand.cores:
            return 1
        each = min((x.cores_per_item for _, x in self._backend.resources(place.group)), default=1)
        return min(math.ceil(place.demand.cores / each), self._threads(place.group))

    def admits(self, name: str, place: Place, running: Counter[Place]) -> bool:
        """Tell whether a stage that has work, and these chunks in flight, may start another."""
        if self._is_rationed and (
            running[place] >= self.at_once(name, place)
            or running.total() >= (place.demand.max_concurrent or math.inf)
        ):
            return False
        if (free := self.free(place.group)) < self.width(place):
            self.kept[place.group] += max(free, 0)
            return False
        return True

    def _threads(self, group: str) -> int:
        if not self.has_groups:
            return self._backend.threads
        own = sum(threads for threads, _ in self._backend.resources(group))
        return max(1, min(own, self._backend.threads))
