"""What each stage's work has come to, and which stage holds the rest up."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from itertools import zip_longest
from typing import Any, NamedTuple

from shoal.pipeline.monitor.events import ChunkEnded, StageKey
from shoal.pipeline.monitor.stages import ShownStage, StageGraph
from shoal.pipeline.monitor.timings import Spread
from shoal.pipeline.monitor.words import clip

#: A stage that the user did not ask for is shown once it has worked for so long.
_NOTICEABLE_SECONDS = 0.5


class TimedUnit(NamedTuple):
    seconds: float
    began: float
    stage: str
    unit: str
    position: int
    item: str

    def shown(self) -> dict[str, Any]:
        facts = {"stage": self.stage, "unit": self.unit, "index": self.position}
        return facts | {"item": self.item, "seconds": self.seconds}


@dataclass
class StageWork:
    #: Seconds on workers, or for `then_each` on the driver.
    busy: float = 0.0
    nbytes: int = 0
    #: The most chunks that it was allowed at once.
    at_once: int = 0
    spread: Spread = field(default_factory=Spread)
    longest: TimedUnit | None = None
    step_seconds: Sequence[float] = ()

    def add(self, chunk: ChunkEnded) -> None:
        self.busy += chunk.seconds
        self.nbytes += chunk.nbytes
        pairs = zip_longest(self.step_seconds, chunk.step_seconds, fillvalue=0.0)
        self.step_seconds = [sum(pair) for pair in pairs]
        for span in chunk.spans:
            self.spread.add(span)


@dataclass
class Activity:
    """A stage's busy slots, and the ages of its running units."""

    slots: int = 0
    ages: list[float] = field(default_factory=list)


class StageViews:
    def __init__(self, graph: StageGraph) -> None:
        self._graph = graph
        self.work: defaultdict[StageKey, StageWork] = defaultdict(StageWork)

    def view(self, now: dict[StageKey, Activity], run_state: str) -> list[dict[str, Any]]:
        """Return a row for each stage that is worth showing, after its inputs."""
        rows, needs = {}, {}
        for key, stage in self._graph.stages.items():
            slots, ages = astuple(now.get(key) or Activity())
            busy = self.work[key].busy + sum(ages) if stage.planned.unit else stage.seconds
            if not stage.planned.is_minor or busy > _NOTICEABLE_SECONDS or stage.counts["failed"]:
                rows[key] = self._row(stage, run_state) | {"busy_seconds": busy, "running": slots}
                needs[key] = self._least_seconds(stage, busy, ages)
        places = {key: place for place, key in enumerate(rows)}
        inputs, slowest = self._graph.inputs_among(set(rows)), _slowest(rows, needs)
        return [
            row | {"inputs": sorted(places[x] for x in inputs[key]), "holds_up": key == slowest}
            for key, row in rows.items()
        ]

    def _row(self, stage: ShownStage, run_state: str) -> dict[str, Any]:
        planned, work = stage.planned, self.work[stage.planned.key]
        steps = zip(planned.steps, work.step_seconds, strict=False)
        return {
            "name": clip(planned.key.name, 200),
            "kind": planned.key.kind,
            "unit": planned.unit,
            "state": _state_of(stage, run_state),
            "total": stage.total,
            **{name: stage.counts[name] for name in ("done", "resumed", "skipped", "failed")},
            "rounds": stage.counts["rounds"] + stage.is_running,
            "seconds": stage.seconds,
            "bytes": work.nbytes,
            "at_once": work.at_once,
            "median_seconds": work.spread.median(),
            "longest_seconds": work.longest and work.longest.seconds,
            "spread": work.spread.bins(),
            "steps": [{"name": clip(name, 200), "seconds": x} for name, x in steps],
        }

    def _least_seconds(self, stage: ShownStage, busy: float, ages: list[float]) -> float:
        """Return how long its work so far would take with every worker that it can use."""
        work = self.work[stage.planned.key]
        at_once = work.at_once or (busy / stage.seconds if stage.seconds else 0)
        return max(busy / max(at_once, 1), work.longest.seconds if work.longest else 0, *ages)


def _state_of(stage: ShownStage, run_state: str) -> str:
    if not stage.rounds:
        return "finished"
    if run_state == "running":
        return "running" if stage.is_running else "waiting"
    return "stopped" if stage.is_running or stage.counts["rounds"] else "not run"


def _slowest(rows: dict[StageKey, Any], needs: dict[StageKey, float]) -> StageKey | None:
    """While the run goes on, a stage that has ended holds nothing up, unless it comes again."""
    is_live = any(row["state"] == "running" for row in rows.values())
    open_to = [
        key for key, x in rows.items() if not is_live or x["state"] == "running" or x["rounds"] > 1
    ]
    slowest = max(open_to, key=needs.__getitem__, default=None)
    return slowest if slowest and len(rows) > 1 and needs[slowest] > 0.1 else None
