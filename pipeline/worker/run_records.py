"""Running a stage's steps on each record of a partition, so that a record fails on its own."""

import math
import pickle
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from heapq import merge
from itertools import chain, count, repeat
from operator import itemgetter
from typing import Any, NamedTuple

import cloudpickle

from shoal.pipeline.errors import Failure, describe, failure_of, retry_delay
from shoal.pipeline.isolation.protocol import RECORD, STARTED, ProgressMarker, overdue
from shoal.pipeline.serialize.exceptions import Fault
from shoal.pipeline.worker.copying.copies import copy_of, each_as_it_is
from shoal.pipeline.worker.partitions import Partition, Path, as_tuple, runs_of
from shoal.pipeline.worker.verbs import DROPPED


class RecordRules(NamedTuple):
    """What a chunk of partitions is told besides."""

    #: For each partition, the position of the item that it came from.
    items: Sequence[int] = ()
    retries: int = 0
    first_delay: float = 0.0
    #: With more failures than this the run will end, so the other records are not tried.
    tolerated: float = 0
    #: By a partition's offset and a record's number in it, what has ended a process before.
    deaths: Mapping[tuple[int, int], Fault] = {}


class RecordFault(NamedTuple):
    position: tuple[int, ...]
    #: The record, pickled, or else a description of it.
    pickled: bytes
    fault: Fault
    attempts: int

    def failure(self, source: Any, replay: Any = None) -> Failure:
        more = {"position": self.position, "source": source, "_replay": replay}
        return failure_of(self.position[0], self.record, self.fault, self.attempts, **more)

    @property
    def record(self) -> Any:
        with suppress(Exception):
            return pickle.loads(self.pickled)
        return "a record that cannot be unpickled"


class RecordRun:
    """`call` takes a record and its path. `plain`, if there is one, needs only the record."""

    def __init__(
        self,
        call: Callable[[Any, tuple[int, ...]], Any],
        plain: Callable[[Any], Any] | None,
        rules: RecordRules,
        timeout: float | None,
        marker: ProgressMarker,
        faults: list[tuple[int, RecordFault]],
        *,
        expands: bool,
        copies: bool,
    ) -> None:
        self._call, self._rules, self._timeout, self._marker = call, rules, timeout, marker
        self._expands, self._copies = expands, copies
        self._plain = None if rules.retries or rules.deaths or timeout or expands else plain
        #: Each with its partition's offset, until they are sent.
        self._faults = faults

    def run(self, offset: int, given: Partition, earlier: list[Partition] | None) -> Any:
        """Return the resulting partition, or with `expands` any number of them.

        `earlier` is what a checkpoint has of the result. Only the records that it lacks are run.
        """
        failed = list(given.failed)
        numbers: Sequence[int] = range(len(given.records))
        if earlier is not None:
            lacking = {path for partition in earlier for path in partition.failed}
            numbers = [n for n in numbers if as_tuple(given.paths[n]) in lacking]
        results = self._results(offset, given, numbers, failed)
        pairs = chain.from_iterable(results) if self._expands else results
        if earlier is not None:
            saved = (pair for x in earlier for pair in zip(x.paths, x.records, strict=True))
            pairs = merge(saved, pairs, key=itemgetter(0))
        if self._expands:
            return _cut(pairs, failed)
        return _partition(list(pairs), failed)

    def _results(
        self, offset: int, given: Partition, numbers: Sequence[int], failed: list[tuple[int, ...]]
    ) -> Iterator[Any]:
        """Yield each result with its path. With `expands`, yield those of a record together."""
        records, paths, marker = given.records, given.paths, self._marker
        plain, copies, item = self._plain, self._copies, self._rules.items[offset]
        for place, number in enumerate(numbers):
            marker[RECORD] = number + 1
            try:
                if plain:
                    result = plain(records[number])
                else:
                    position = (item, *as_tuple(paths[number]))
                    result = self._with_retries(records[number], position, (offset, number))
            except (Exception, SystemExit) as error:
                failed.append(path := as_tuple(paths[number]))
                self._note(offset, number, (item, *path), records[number], error)
                if len(self._faults) > self._rules.tolerated:
                    failed += [as_tuple(paths[n]) for n in numbers[place + 1 :]]
                    break
                continue
            if self._expands:
                marker[RECORD], marker[STARTED] = 0, math.inf  # Storing them is not its time.
                within = map(tuple.__add__, repeat(as_tuple(paths[number])), zip(count()))
                yield zip(within, result, strict=False)
            elif result is not DROPPED:
                yield paths[number], copy_of(result) if copies else result
        marker[RECORD] = 0

    def _with_retries(self, record: Any, position: tuple[int, ...], place: tuple[int, int]) -> Any:
        rules = self._rules
        if place in rules.deaths:
            raise _DiedBefore
        for attempts in range(1, rules.retries + 1):
            try:
                return self._timed(copy_of(record), position)
            except Exception as error:
                if Fault.caught(error).spoils_process:
                    raise
            self._marker[STARTED] = math.inf  # A pause is not a hang.
            time.sleep(retry_delay(rules.first_delay, attempts))
        return self._timed(record, position)

    def _timed(self, record: Any, position: tuple[int, ...]) -> Any:
        self._marker[STARTED] = started = time.monotonic()
        result = self._call(record, position)
        if self._expands:
            records = () if result is DROPPED else result
            result = list(each_as_it_is(records) if self._copies else records)
        if self._timeout and time.monotonic() - started > self._timeout:
            raise TimeoutError(overdue(self._timeout))
        return result

    def _note(
        self, offset: int, number: int, position: tuple[int, ...], record: Any, error: BaseException
    ) -> None:
        fault = self._rules.deaths.get((offset, number))
        if fault is None and (fault := Fault.caught(error)).spoils_process:
            raise error  # The host notes the record, and goes on in a new process.
        pickled = cloudpickle.dumps(describe(record))
        with suppress(Exception):
            pickled = cloudpickle.dumps(record)
        attempts = self._rules.retries + 1
        self._faults.append((offset, RecordFault(position, pickled, fault, attempts)))


class _DiedBefore(Exception):
    """The record has ended a process, and so is not run again."""


def _partition(pairs: list[tuple[Path, Any]], failed: Iterable[tuple[int, ...]]) -> Partition:
    paths, records = (list(map(itemgetter(n), pairs)) for n in (0, 1))
    return Partition(records, paths, tuple(sorted(failed)))


def _cut(pairs: Iterable[tuple[Any, Any]], failed: list[tuple[int, ...]]) -> Iterator[Partition]:
    """Each failure goes with the records that follow it, and `failed` grows as those are drawn."""
    for run in runs_of(pairs):
        before = [path for path in failed if path < run[-1][0]]
        failed[:] = [path for path in failed if path > run[-1][0]]
        yield _partition(run, before)
    if failed:
        yield _partition([], failed)
