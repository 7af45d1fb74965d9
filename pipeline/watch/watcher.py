"""Sorting what a stage's code reads: that of one unit, and that of the whole stage."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from shoal.pipeline.isolation.reach import Reach
from shoal.pipeline.watch.caches import Caches
from shoal.pipeline.watch.hooks import recording
from shoal.pipeline.watch.named import Named
from shoal.pipeline.watch.recorder import Recorder
from shoal.pipeline.watch.states import LOG, VARIABLE, States, split, written_in


class Accesses(NamedTuple):
    #: What any unit may depend on: all that `setup` read, caches' files, and variables.
    stage: States
    #: By offset, for the units that touched anything.
    units: dict[int, States]


class Traced(NamedTuple):
    """A value from a task of the user's graph, with all that went into it."""

    value: Any
    states: States


class Watcher:
    """Watches a stage's functions in one process."""

    def __init__(self, functions: list[Any]) -> None:
        self.stage: States = {}
        self._reach = Reach().add(*functions)
        self._holders = [holder for function in functions for holder in _holders_in(function)]
        self._made_by_setup: frozenset[str] = frozenset()

    def set_up(self, setup: Callable[[], Any]) -> Any:
        with self._recording(Recorder(), Reach().add(setup)) as recorder:
            values = setup()
            found = recorder.take()
        self._made_by_setup = frozenset(written_in(found))
        for key, state in found.items():  # It runs again in each run, so has no outputs.
            path = split(key)[1]
            self.stage |= {f"{LOG}:{path}": None} if path in self._made_by_setup else {key: state}
        self._holders += values.values() if hasattr(values, "values") else []
        return values

    @contextmanager
    def chunk(self) -> Iterator["ChunkWatcher"]:
        with self._recording(Recorder(self._made_by_setup), self._reach) as recorder:
            yield ChunkWatcher(self.stage, recorder, Caches(self._reach, self._holders))

    @contextmanager
    def _recording(self, recorder: Recorder, reach: Reach) -> Iterator[Recorder]:
        with recording(recorder, [namespace for namespace, _ in reach.globals.values()]):
            yield recorder


def _holders_in(function: Any) -> list[Any]:
    """Return the objects in which a callable can keep things."""
    if isinstance(function, functools.partial):
        inner = [function.func, *filter(callable, [*function.args, *function.keywords.values()])]
        return [holder for each in inner for holder in _holders_in(each)]
    return [getattr(function, "__self__", function)]


class ChunkWatcher:
    def __init__(self, stage: States, recorder: Recorder, caches: Caches) -> None:
        self._stage, self._recorder, self._caches = stage, recorder, caches
        self._units: dict[int, States] = {}
        self._told = 0

    def begin_unit(self, item: Any) -> Any:
        """Return the item, without the record that it may have come with."""
        self._recorder.take()  # What was touched between units was ours.
        if type(item) is not Traced:
            return item
        self._recorder.include(item.states)
        return item.value

    def end_unit(self, offset: int, item: Any) -> None:
        if not (found := self._recorder.take()):
            return
        self._units[offset] = found
        if self._caches.have_grown():
            its_own = written_in(found) | Named(item).paths
            for key in [key for key in found if split(key)[1] not in its_own]:
                self._stage.setdefault(key, found[key])
        self._stage.update((key, None) for key in found if split(key)[0] == VARIABLE)

    def take(self, offsets: range) -> Accesses:
        """Return these units' accesses, and those of the stage that the chunk has not yet told."""
        stage = list(self._stage.items())
        told, self._told = self._told, len(stage)
        units = {n: self._units.pop(n) for n in list(self._units) if n in offsets}
        return Accesses(dict(stage[told:]), units)
