"""A user's Dask graph as it is shown: a stage for each of its functions."""

from collections import Counter
from collections.abc import Collection, Sequence

from dask.typing import Key
from dask.utils import key_split

from shoal.pipeline.driver.announce import Announcer
from shoal.pipeline.driver.context import RunContext
from shoal.pipeline.monitor import events
from shoal.pipeline.plan.from_dask import Graph

_MOST_NAMES = 50
_OTHERS = "other tasks"


class GraphStages:
    def __init__(
        self,
        run: RunContext,
        whole: events.PlannedStage,
        announcer: Announcer,
        graph: Graph,
        needed: Sequence[Key],
        tasks: Sequence[Key],
        resumed: Collection[Key],
    ) -> None:
        """`needed` has each key after those that it reads. Only `tasks` are run and reported."""
        self._run, self._tasks = run, tasks
        names, inputs = _by_function(graph, needed, {*tasks, *resumed})
        plan = announcer.parts_of(whole, inputs)
        numbers = {stage.key.name: stage.number for stage in plan.stages}
        self._stage_of = {key: numbers[name] for key, name in names.items()}
        #: The stages that have yet to start, each with its inputs.
        self._waiting = {numbers[name]: {numbers[x] for x in read} for name, read in inputs.items()}
        self._left, self._done = Counter(self._stage_of.values()), Counter[int]()
        run.emit(plan)
        run.emit(events.StageCounted(whole.number, 0))
        for stage, total in self._left.items():
            run.emit(events.StageCounted(stage, total))
        for stage in [stage for stage, read in self._waiting.items() if not read]:
            self._start(stage)
        for stage, count in Counter(self._stage_of[x] for x in resumed if x in names).items():
            self.hear_of(stage, count)
            run.emit(events.UnitsDone(stage, count, resumed=True))

    def stage_of(self, task: Key) -> int:
        return self._stage_of[task]

    def hear_of(self, stage: int, ended: int = 1, *, done: int = 0) -> None:
        """Some tasks have ended, so those that read them may be running."""
        self._left[stage] -= ended
        self._done[stage] += done
        for reader in [x for x, read in self._waiting.items() if x == stage or stage in read]:
            self._start(reader)

    @property
    def has_results(self) -> bool:
        return self._done.total() > 0

    def settle(self) -> None:
        """Count the results so far as done, now that they are saved."""
        for stage, count in (+self._done).items():
            self._run.emit(events.UnitsDone(stage, count, weight=count))
        self._done.clear()
        for stage in [stage for stage, left in self._left.items() if not left]:
            self._end(stage)

    def finish(self) -> None:
        """Tasks that needed one that failed are never heard of."""
        for stage in list(self._left):
            self._end(stage)

    def _start(self, stage: int) -> None:
        del self._waiting[stage]
        self._run.emit(events.StageStarted(stage, self._tasks.__getitem__))

    def _end(self, stage: int) -> None:
        if stage in self._waiting:
            self._start(stage)
        del self._left[stage]
        self._run.emit(events.StageEnded(stage))


def _by_function(
    graph: Graph, needed: Sequence[Key], shown: Collection[Key]
) -> tuple[dict[Key, str], dict[str, list[str]]]:
    """Return the name of each key that is shown, and the earlier names that each name reads."""
    names: dict[Key, str] = {}
    inputs: dict[str, set[str]] = {}
    behind: dict[Key, Collection[str]] = {}
    for key in needed:
        read = {name for other in graph[key].dependencies for name in behind.get(other, ())}
        if key in shown:
            name = key_split(key)
            names[key] = name = name if name in inputs or len(inputs) < _MOST_NAMES else _OTHERS
            inputs.setdefault(name, set()).update(read)
        behind[key] = (names[key],) if key in shown else read
    order = list(inputs)
    return names, {
        name: [x for x in order[:place] if x in inputs[name]] for place, name in enumerate(order)
    }
