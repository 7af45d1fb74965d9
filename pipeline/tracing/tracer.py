"""Sorting what a stage's code reads: that of one unit, and that of the whole stage."""

import functools
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from shoal.pipeline.introspect.reach import Reach
from shoal.pipeline.tracing.access_log import GIVEN, READ, AccessLog
from shoal.pipeline.tracing.caches import Caches
from shoal.pipeline.tracing.hooks import recording
from shoal.pipeline.tracing.item_files import ItemFiles, first_path_of, without_outputs
from shoal.pipeline.tracing.journal import Journal
from shoal.pipeline.tracing.named_files import Named, paths_among
from shoal.pipeline.tracing.states import FILE, LOG, MADE, VARIABLE, States, key, split, written_in


class Accesses(NamedTuple):
    #: What any unit may depend on: all that `setup` read, caches' files, and variables.
    stage: States
    #: By offset, for the units that touched anything.
    units: dict[int, States]
    #: By offset, the files that the units' items name.
    named: dict[int, States]


class Traced(NamedTuple):
    """A value from a task of the user's graph, with all that went into it."""

    value: Any
    states: States


class Tracer:
    """Watches a stage's functions in one process."""

    def __init__(self, functions: list[Any], shared: Collection[Any] = ()) -> None:
        self.stage: States = {}
        self._reach = Reach().add(*functions, *shared)
        callables = [*functions, *filter(callable, shared)]
        self._holders = [holder for function in callables for holder in _holders_in(function)]
        self._trees: States = {}
        self.item_files = ItemFiles()
        self._made_by_setup: frozenset[str] = frozenset()

    def set_up(self, setup: Callable[[], Any]) -> Any:
        with self._recording(AccessLog(), Reach().add(setup)) as log:
            values = setup()
            found = log.take()
        self._made_by_setup |= written_in(found)
        for name, state in found.items():  # It runs again in each run, so has no outputs.
            path = split(name)[1]
            if path not in self._made_by_setup:
                self.stage[name] = state
            else:
                self.stage[key(LOG, path)] = None
                self.stage |= {key(MADE, path): state} if name == key(FILE, path) else {}
        self._holders += values.values() if hasattr(values, "values") else []
        return values

    @contextmanager
    def chunk(
        self, code: Collection[Any] = (), named: dict[int, States] | None = None
    ) -> Iterator["ChunkTracer"]:
        """`code` is what the units bring with them, and `named` the files that they name."""
        caches = Caches(self._reach.add(*code), self._holders)
        self.stage.update(caches.files() | self.stage)
        with self._recording(AccessLog(self._made_by_setup, self._trees), self._reach) as log:
            yield ChunkTracer(self.stage, log, caches, named or {})
        caches.have_grown({})

    @contextmanager
    def _recording(self, log: AccessLog, reach: Reach) -> Iterator[AccessLog]:
        with recording(log, [namespace for namespace, _ in reach.globals.values()]):
            yield log


def _holders_in(function: Any) -> list[Any]:
    """Return the objects in which a callable can keep things."""
    if isinstance(function, functools.partial):
        inner = [function.func, *filter(callable, [*function.args, *function.keywords.values()])]
        return [holder for each in inner for holder in _holders_in(each)]
    return [getattr(function, "__self__", function)]


class ChunkTracer:
    def __init__(
        self, stage: States, log: AccessLog, caches: Caches, named: dict[int, States]
    ) -> None:
        self._stage, self._log, self._caches = stage, log, caches
        self._named_before, self._named = named, dict[int, States]()
        self._units: dict[int, States] = {}
        self._told = 0
        #: The running unit's first argument, which is an input if it is a file.
        self._first = ""

    def begin_unit(self, item: Any) -> Any:
        """Return the item, without the record that it may have come with."""
        self._log.take()  # What was touched between units was ours.
        if self._named_before:
            self._first = next(iter(first_path_of(item)), "")
        if type(item) is not Traced:
            return item
        self._log.include(item.states)
        return item.value

    def keep_journal(self, journal: Journal, run: str, offset: int) -> None:
        """Hear that the running unit keeps state between its attempts."""
        named = self._named_before.get(offset, {})
        first = {name: x for name, x in named.items() if x and split(name) == (FILE, self._first)}
        journal.follow(run, self._log, self._stage, {READ: first, GIVEN: named})

    def end_unit(self, offset: int, item: Any) -> None:
        found = self._log.take()
        if offset in self._named_before:
            self._named[offset] = without_outputs(self._named_before[offset], item)
        if not found:
            return
        self._units[offset] = found
        its_own = written_in(found) | set(paths_among(item))
        kept = {name: state for name, state in found.items() if split(name)[1] not in its_own}
        if self._caches.have_grown(kept):
            named = Named(item).paths
            self._share({x: state for x, state in kept.items() if split(x)[1] not in named})
        self._share({name: None for name in found if split(name)[0] == VARIABLE})
        self._share(self._log.for_all)

    def _share(self, found: States) -> None:
        for name, state in found.items():
            self._stage.setdefault(name, state)

    def take(self, offsets: range) -> Accesses:
        """Return these units' accesses, and those of the stage that the chunk has not yet told."""
        stage = list(self._stage.items())
        told, self._told = self._told, len(stage)
        units = {n: self._units.pop(n) for n in list(self._units) if n in offsets}
        named = {n: self._named.pop(n) for n in list(self._named) if n in offsets}
        return Accesses(dict(stage[told:]), units, named)


@contextmanager
def following_caches(log: AccessLog, functions: list[Any]) -> Iterator[None]:
    """Add to one task's record the files that its functions' caches were filled from."""
    reach = Reach().add(functions)
    caches = Caches(reach, [holder for function in functions for holder in _holders_in(function)])
    log.include(caches.files())
    with recording(log, [namespace for namespace, _ in reach.globals.values()]):
        yield
    found = log.take()
    written = written_in(found)
    caches.have_grown({x: state for x, state in found.items() if split(x)[1] not in written})
    log.include(found)
