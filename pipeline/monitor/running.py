"""What a run's workers are doing now, as their heartbeats and their stacks tell."""

import heapq
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any

from shoal.pipeline.isolation.protocol import LOADING
from shoal.pipeline.monitor import events

LISTED = 10
#: Quick units are gone before we hear of them, and have no age worth showing.
_LEAST_AGE = 0.05
_AGE_TO_INSPECT = 1.0
#: An idle worker uses less than this on its own upkeep.
_CORES_IN_USE = 0.15
_MOST_ENDED = 10_000

#: Asks a worker about some units, each a stage and a position.
Inspect = Callable[[str, list[tuple[int, int]]], None]


@dataclass
class RunningUnit:
    stage: int
    #: Negative for a chunk that is between units, or has yet to start one.
    position: int
    worker: str
    began: float
    stack: str = ""
    output: str = ""
    inspect_at: float = 0.0

    @property
    def doing(self) -> str:
        if self.position == LOADING:
            return "loading its function and inputs"
        return "sending or saving results"


class RunningUnits:
    def __init__(self, inspect: Inspect) -> None:
        self._inspect = inspect
        #: By stage, the chunks that have been sent, and the slots that were last seen busy.
        self._chunks: dict[int, int] = {}
        self._busy = Counter[int]()
        self._attempts: dict[tuple[int, int, str], RunningUnit] = {}
        #: Units that a heartbeat may still list.
        self._ended: dict[tuple[int, int], None] = {}
        self._failed = Counter[tuple[int, int]]()
        #: When anything last ended or printed, a stack last moved, and a core was last in use.
        self.last_news = self.last_movement = self.last_computing = time.time()

    def count(self, stage: int) -> int:
        return min(self._busy[stage], self._chunks.get(stage, self._busy[stage]))

    def attempts(self) -> list[RunningUnit]:
        return [
            x
            for x in self._attempts.values()
            if self.count(x.stage) and (x.stage, x.position) not in self._ended
        ]

    def oldest(self) -> list[RunningUnit]:
        return heapq.nsmallest(LISTED, self.attempts(), key=lambda attempt: attempt.began)

    def attempt_of(self, unit: RunningUnit) -> int:
        return 1 + self._failed[unit.stage, unit.position]

    def start_chunk(self, chunk: events.ChunkStarted) -> None:
        self._chunks[chunk.stage] = self._chunks.get(chunk.stage, 0) + 1
        for position in chunk.positions[:100] if self._ended else ():  # It may be a retry.
            self._ended.pop((chunk.stage, int(position)), None)

    def end_chunk(self, chunk: events.ChunkEnded) -> None:
        if chunk.units:
            self._chunks[chunk.stage] -= 1
        for span in chunk.spans:
            self.last_news = time.time()
            if span.failed:
                self._failed[chunk.stage, int(span.positions[0])] += 1
            if span.last > _LEAST_AGE:
                self._ended[unit := (chunk.stage, int(span.positions[-1]))] = None
                self._attempts.pop((*unit, chunk.worker), None)
        for units in (self._ended, self._failed):
            for unit in list(units)[: -_MOST_ENDED // 2] if len(units) > _MOST_ENDED else ():
                del units[unit]

    def end_stage(self, stage: int) -> None:
        self._chunks.pop(stage, None)
        self._busy.pop(stage, None)

    def hear(self, workers: Sequence[dict[str, Any]], stages: Container[int]) -> None:
        now, before, self._attempts, self._busy = time.time(), self._attempts, {}, Counter()
        for worker in workers:
            self.last_computing = now if worker["cpu"] > _CORES_IN_USE else self.last_computing
            for stage, position, age in (x for x in worker["running"] if x[0] in stages):
                self._busy[stage] += 1
                if age > (_LEAST_AGE if position >= 0 else _AGE_TO_INSPECT):
                    known = before.get(key := (stage, position, worker["address"]))
                    # A heartbeat may be seconds old, which only makes an attempt look younger.
                    is_same = known and now - age < known.began + 6
                    self._attempts[key] = (
                        known if known and is_same else RunningUnit(*key, now - age)
                    )
        self._ask(now)

    def take(self, found: events.UnitsInspected) -> None:
        by_unit = {(x.stage, x.position): x for x in self.oldest()}
        for seen in found.inspections:
            if attempt := by_unit.get((seen.stage, seen.position)):
                if seen.output != attempt.output:
                    self.last_news = time.time()
                if seen.stack != attempt.stack:
                    self.last_movement = time.time()
                attempt.stack, attempt.output = seen.stack, seen.output

    def _ask(self, now: float) -> None:
        wanted = defaultdict(list)
        for attempt in self.oldest():
            if (age := now - attempt.began) > _AGE_TO_INSPECT and now >= attempt.inspect_at:
                wanted[attempt.worker].append((attempt.stage, attempt.position))
                attempt.inspect_at = now + (min(age / 20, 3) if attempt.stack else 0)
        for worker, units in wanted.items():
            self._inspect(worker, units)
