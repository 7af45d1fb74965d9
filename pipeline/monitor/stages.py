"""A run's stages as a graph, with their counts. A stage that comes round again stays one."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from shoal.pipeline.monitor.events import PlannedStage, StageKey, StagesPlanned
from shoal.pipeline.monitor.pace import Pace

_MOST_STAGES = 400
_LATER = StageKey("later stages", "map")


@dataclass(eq=False)
class Round:
    """One planned stage, until it ends."""

    planned: PlannedStage
    stage: "ShownStage"
    own_total: int | None
    added: int = 0
    may_grow: bool = False
    #: Units that are done or have failed, and what they cost.
    settled: int = 0
    weight: float = 0.0
    #: How much of it is done. It never falls.
    fraction: float = 0.0
    started: float | None = None
    pace: Pace | None = None
    estimate: Callable[[], float | None] | None = None
    #: The seconds of its latest chunk.
    chunk_seconds: float = 0.0

    @property
    def total(self) -> int | None:
        return None if self.own_total is None else self.own_total + self.added

    @property
    def is_endless(self) -> bool:
        """Whether its units are of unknown number, or it will go on with a job not yet known."""
        draws = self.started is not None and self.total is None and not self.planned.streams
        return draws or self.may_grow or self.planned.goes_on

    def seconds_left(self, now: float) -> float | None:
        if self.total is None or self.pace is None:
            return None
        return self.pace.seconds_for(max(0.0, self.total - self.weight), now)


@dataclass(eq=False)
class ShownStage:
    """All the rounds of a stage."""

    planned: PlannedStage
    inputs: list[StageKey]
    rounds: set[Round] = field(default_factory=set)
    #: "done", "resumed", "skipped" and "failed", and the "units" and "rounds" that have ended.
    counts: Counter[str] = field(default_factory=Counter)
    ended_seconds: float = 0.0

    @property
    def total(self) -> int | None:
        totals = [x.total for x in self.rounds]
        return None if None in totals else self.counts["units"] + sum(filter(None, totals))

    @property
    def is_running(self) -> bool:
        return any(x.started is not None for x in self.rounds)

    @property
    def seconds(self) -> float:
        now = time.monotonic()
        return self.ended_seconds + sum(now - x.started for x in self.rounds if x.started)


class StageGraph:
    def __init__(self) -> None:
        #: Each after its inputs.
        self.stages: dict[StageKey, ShownStage] = {}
        #: Those that have not ended, by number.
        self.rounds: dict[int, Round] = {}

    def __iter__(self) -> Iterator[ShownStage]:
        return iter(self.stages.values())

    def add(self, plan: StagesPlanned) -> list[Round]:
        new: dict[StageKey, ShownStage] = {}
        then = [plan.returned_by] if plan.returned_by else []
        for planned in plan.stages:
            key = planned.key
            if key not in self.stages and len(self.stages) + len(new) >= _MOST_STAGES:
                key = _LATER
            if not (stage := self.stages.get(key) or new.get(key)):
                inputs = [*planned.inputs, *then * new.keys().isdisjoint(planned.inputs)]
                stage = new[key] = ShownStage(planned._replace(key=key), inputs)
            # A loop need not have said that it is one.
            planned = planned._replace(goes_on=planned.goes_on or key == plan.returned_by)
            self.rounds[planned.number] = Round(planned, stage, planned.total)
            stage.rounds.add(self.rounds[planned.number])
        if new:
            self._insert(new, plan)
        return [self.rounds[planned.number] for planned in plan.stages]

    def end(self, number: int) -> None:
        ended = self.rounds.pop(number)
        stage = ended.stage
        stage.rounds.remove(ended)
        stage.counts.update(units=ended.settled, rounds=1)
        stage.ended_seconds += time.monotonic() - (ended.started or 0)

    def inputs_among(self, shown: set[StageKey]) -> dict[StageKey, set[StageKey]]:
        """Return each stage's nearest inputs among these, through those that are left out."""
        nearest: dict[StageKey, set[StageKey]] = {}
        for key, stage in self.stages.items():
            earlier = [x for x in stage.inputs if x in nearest]
            nearest[key] = {y for x in earlier for y in ({x} if x in shown else nearest[x])}
        return nearest

    def _insert(self, new: dict[StageKey, ShownStage], plan: StagesPlanned) -> None:
        """A job that a `then` returns goes between it and what was waiting for its result."""
        stages, own = list(self.stages.items()), {x.key for x in plan.stages}
        waiting = [
            place
            for place, (key, stage) in enumerate(stages)
            if plan.returned_by and key not in own and stage.rounds and not stage.is_running
        ]
        for place in waiting:
            inputs = stages[place][1].inputs
            inputs[:] = [next(reversed(new)) if x == plan.returned_by else x for x in inputs]
        read = {x for stage in new.values() for x in stage.inputs}
        after = max((place for place, (key, _) in enumerate(stages) if key in read), default=-1)
        cut = min((place for place in waiting if place > after), default=len(stages))
        self.stages = dict([*stages[:cut], *new.items(), *stages[cut:]])
