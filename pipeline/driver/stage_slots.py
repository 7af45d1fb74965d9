"""One stage's part of the run's slots: what it has in flight, and what it may start next."""

from collections import Counter
from collections.abc import Iterable

from shoal.cluster.groups import Wants
from shoal.pipeline.driver.chunk_size import ChunkSizer
from shoal.pipeline.driver.pending import Chunk
from shoal.pipeline.driver.slots import Place, Slots
from shoal.pipeline.plan.nodes import Stage


class StageSlots:
    def __init__(self, slots: Slots, stage: Stage) -> None:
        self._slots, self._stage, self._usual = slots, stage, slots.place(stage)
        self._running: Counter[Place] = Counter()
        #: The units in flight, by the memory that they have in larger jobs.
        self._units: Counter[int] = Counter()

    @property
    def units(self) -> int:
        return self._units.total()

    @property
    def at_once(self) -> int:
        return self._slots.at_once(self._stage.name, self._usual)

    @property
    def are_free(self) -> bool:
        return self._slots.free(self._usual.group) > 0

    def admits(self, chunk: Chunk) -> bool:
        """A chunk that must run alone keeps others out of its group, and waits for it to empty."""
        slots, place = self._slots, self._place(chunk.memory)
        if chunk.runs_alone:
            if slots.alone.setdefault(place.group, self) is not self or slots.taken[place.group]:
                return False
        elif place.group in slots.alone:
            return False
        # It would use up the step's limit while its job waits in the queue.
        if chunk.memory and place.demand.max_concurrent and not slots.has_workers(place.group):
            return False
        return slots.admits(self._stage.name, place, self._running)

    def take(self, chunk: Chunk) -> Chunk:
        chunk = chunk._replace(slots=self._slots.width(self._place(chunk.memory)))
        self._count(chunk, 1)
        return chunk

    def give_back(self, chunk: Chunk) -> None:
        self._count(chunk, -1)

    def let_others_in(self) -> None:
        """Open the groups that this stage has kept to itself, once it runs nothing there."""
        for group in [group for group, owner in self._slots.alone.items() if owner is self]:
            if not any(count for place, count in self._running.items() if place.group == group):
                del self._slots.alone[group]

    def wants(
        self, retries: Iterable[Chunk], more: int, sizer: ChunkSizer, mean_cost: float
    ) -> list[Wants]:
        """`more` units could start, besides those that are running or to be tried again."""
        units, wants = self._units + Counter({0: more}), []
        for chunk in retries:
            units[chunk.memory] += len(chunk.positions)
        for memory, count in units.items():
            (group, demand), useful = self._place(memory), sizer.useful_slots(count, mean_cost)
            wants.append(Wants(min(useful, demand.max_concurrent or useful), demand, group))
        return wants

    def _place(self, memory: int) -> Place:
        return self._slots.place(self._stage, memory) if memory else self._usual

    def _count(self, chunk: Chunk, sign: int) -> None:
        place = self._place(chunk.memory)
        self._slots.taken[place.group] += sign * chunk.slots
        self._running[place] += sign
        self._units[chunk.memory] += sign * len(chunk.positions)
