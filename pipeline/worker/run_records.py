"""Running a stage's steps on each record of a partition, so that a record fails on its own."""

import math
import pickle
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from heapq import merge
from itertools import chain, count, repeat
from operator import itemgetter
from typing import Any, NamedTuple

import cloudpickle

from shoal.pipeline.errors import Failure, describe, failure_of, retry_delay
from shoal.pipeline.isolation.fences import fences
from shoal.pipeline.isolation.protocol import CURRENT, RECORD, STARTED, overdue
from shoal.pipeline.serialize.exceptions import Fault
from shoal.pipeline.store import values
from shoal.pipeline.worker.copying.copies import IMMUTABLE, copy_of, each_as_it_is
from shoal.pipeline.worker.functions import Step
from shoal.pipeline.worker.group_keys import checked_key
from shoal.pipeline.worker.item_folder import ChunkFolders
from shoal.pipeline.worker.partitions import Partition, Path, as_tuple, runs_of
from shoal.pipeline.worker.verbs import DROPPED

# The driver keeps each record that fails, unless it is larger than this.
_SHOWN_BYTES = 64 << 10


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
    #: Whether each result is pickled and read back at once, since one of them could not be.
    checks_results: bool = False
    #: Whether the partition can go to a larger job, if a record runs out of memory.
    may_grow: bool = False


class RecordFault(NamedTuple):
    position: tuple[int, ...]
    #: The record, pickled, or else a description of it.
    record: bytes | str
    fault: Fault
    attempts: int

    def failure(self, source: Any, replay: Any = None) -> Failure:
        """`replay` takes the record and its position."""
        record, again = self.record, None
        if isinstance(record, bytes):
            try:
                record = pickle.loads(record)
                again = replay and partial(replay, record, self.position)
            except Exception:
                record = "a record that cannot be unpickled"
        more = {"position": self.position, "source": source, "_replay": again}
        return failure_of(self.position[0], record, self.fault, self.attempts, **more)


class RecordRun:
    """`call` takes a record and its path. Steps that `are_plain` need only the record."""

    def __init__(
        self,
        call: Callable[[Any, tuple[int, ...]], Any],
        steps: Sequence[Step],
        rules: RecordRules,
        timeout: float | None,
        folders: ChunkFolders,
        faults: list[tuple[int, RecordFault]],
        as_given: Callable[[], Sequence[Partition]],
        *,
        are_plain: bool,
        copies: bool,
    ) -> None:
        self._call, self._rules, self._timeout = call, rules, timeout
        self._folders, self._marker, self._timer = folders, folders.marker, folders.timer
        verbs = [step.verb for step in steps]
        self._expands, self._has_keys = verbs[-1] == "flat_map", verbs[-1] == "key"
        self._copies = copies and not {"map", "flat_map"}.isdisjoint(verbs)
        is_quick = are_plain and {*verbs} <= {"map", "filter", "key"}
        is_careful = rules.retries or rules.deaths or rules.checks_results or timeout
        self._quick = steps if is_quick and not is_careful else ()
        numbered = enumerate(step for step in self._quick if step.verb != "key")
        direct = [(number, step.fn, step.verb == "filter") for number, step in numbered]
        self._direct, self._last_step = self._timer.following(direct, False), len(steps) - 1
        #: Each with its partition's offset, until they are sent.
        self._faults = faults
        #: The chunk's partitions, as they were before any function could change a record.
        self._as_given = as_given
        self._last_started = self._quick_seconds = 0.0

    def run(self, offset: int, given: Partition, earlier: list[Partition] | None) -> Any:
        """Return the resulting partition, or for a `flat_map` any number of them.

        `earlier` is what a checkpoint has of the result. Only the records that it lacks are run.
        """
        failed = list(given.failed)
        if self._quick and earlier is None:
            return self._run_quickly(offset, given, failed)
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
        whole = _partition(list(pairs), failed)
        if not self._has_keys:
            return whole
        keys, records = _columns(whole.records)
        return whole._replace(records=records, keys=keys)

    def _run_quickly(self, offset: int, given: Partition, failed: list[Any]) -> Partition:
        """Call the user's functions directly, since a wrapper can cost more than they do."""
        key_of = self._quick[-1].fn if self._has_keys else None
        marker, copies, immutable = self._marker, self._copies, IMMUTABLE
        folders, timer, steps, key_step = self._folders, self._timer, self._direct, self._last_step
        records, paths, keys = [], [], []
        for count_so_far, path, value in zip(count(1), given.paths, timer.counting(given.records)):
            marker[RECORD] = count_so_far
            try:
                for folders.step, fn, is_filter in steps:
                    folders.step_input = value
                    if not is_filter:
                        value = fn(value)
                    elif not fn(value):
                        break
                else:
                    if key_of:
                        folders.step, folders.step_input = key_step, value
                        keys.append(key if type(key := key_of(value)) is str else checked_key(key))
                    if copies and type(value) not in immutable:
                        if timer.is_on:
                            timer.leave()
                        records.append(copy_of(value))
                    else:
                        records.append(value)
                    paths.append(path)
            except (Exception, SystemExit) as error:
                rest = range(count_so_far - 1, len(given.records))
                if not self._go_on_after(error, offset, given, rest, failed):
                    break
        timer.leave()
        marker[RECORD] = 0
        return Partition(records, paths, tuple(sorted(failed)), keys=keys)

    def _results(
        self, offset: int, given: Partition, numbers: Sequence[int], failed: list[tuple[int, ...]]
    ) -> Iterator[Any]:
        """Yield each result with its path. For a `flat_map`, yield those of a record together."""
        records, paths, marker = given.records, given.paths, self._marker
        item = self._rules.items[offset]
        for place, number in enumerate(self._timer.counting(numbers)):
            marker[RECORD], path = number + 1, as_tuple(paths[number])
            try:
                result = self._with_retries(records[number], (item, *path), (offset, number))
            except (Exception, SystemExit) as error:
                if self._go_on_after(error, offset, given, numbers[place:], failed):
                    continue
                break
            if self._expands:
                marker[RECORD], marker[STARTED] = 0, math.inf  # Storing them is not its time.
                yield zip(map(tuple.__add__, repeat(path), zip(count())), result, strict=False)
            elif result is not DROPPED:
                yield paths[number], copy_of(result) if self._copies else result
        marker[RECORD] = 0

    def _with_retries(self, record: Any, position: tuple[int, ...], place: tuple[int, int]) -> Any:
        rules = self._rules
        if place in rules.deaths:
            raise _DiedBefore
        for attempts in range(1, rules.retries + 1):
            try:
                return self._timed(copy_of(record), position)
            except Exception as error:
                self._timer.leave()
                if (fault := Fault.caught(error)).spoils_process or (
                    fault.lacks_memory and rules.may_grow
                ):
                    raise
            self._marker[STARTED] = math.inf  # A pause is not a hang.
            time.sleep(retry_delay(rules.first_delay, attempts))
        return self._timed(record, position)

    def _timed(self, record: Any, position: tuple[int, ...]) -> Any:
        marker, started = self._marker, time.monotonic()
        if started - self._last_started >= self._quick_seconds:
            self._quick_seconds = fences.put(marker, int(marker[CURRENT]), started)
        marker[STARTED] = self._last_started = started
        result = self._call(record, position)
        if self._expands:
            records = () if result is DROPPED else result
            if is_timed := self._timer.is_on and type(records) not in (list, tuple):
                self._timer.enter(self._last_step)
            result = list(each_as_it_is(records) if self._copies else records)
            if is_timed:
                self._timer.leave()
        if self._timeout and time.monotonic() - started > self._timeout:
            raise TimeoutError(overdue(self._timeout))
        if self._rules.checks_results:
            try:
                values.dump(result)[0].load()
            except Exception as error:
                raise TypeError(f"its result cannot be stored: {error}") from None
        return result

    def _go_on_after(
        self, error: BaseException, offset: int, given: Partition, rest: Any, failed: list[Any]
    ) -> bool:
        """Note that the first of the `rest` has failed. If that ends the run, all of them have."""
        self._timer.leave()
        number, rules = rest[0], self._rules
        fault = rules.deaths.get((offset, number))
        if fault is None and (fault := Fault.caught(error)).spoils_process:
            raise error  # The host notes the record, and goes on in a new process.
        if fault.lacks_memory and rules.may_grow:
            raise error
        record, pickled = self._as_given()[offset].records[number], None
        with suppress(Exception):
            pickled = cloudpickle.dumps(record)
        shown = pickled if pickled and len(pickled) <= _SHOWN_BYTES else describe(record)
        position = (rules.items[offset], *as_tuple(given.paths[number]))
        self._faults.append((offset, RecordFault(position, shown, fault, rules.retries + 1)))
        goes_on = len(self._faults) <= rules.tolerated
        failed += [as_tuple(given.paths[n]) for n in ([number] if goes_on else rest)]
        return goes_on


class _DiedBefore(Exception):
    """The record has ended a process, and so is not run again."""


def _columns(pairs: list[tuple[Any, Any]]) -> list[list[Any]]:
    return [list(map(itemgetter(n), pairs)) for n in (0, 1)]


def _partition(pairs: list[tuple[Path, Any]], failed: Iterable[tuple[int, ...]]) -> Partition:
    paths, records = _columns(pairs)
    return Partition(records, paths, tuple(sorted(failed)))


def _cut(pairs: Iterable[tuple[Any, Any]], failed: list[tuple[int, ...]]) -> Iterator[Partition]:
    """Each failure goes with the records that follow it, and `failed` grows as those are drawn."""
    for run in runs_of(pairs):
        before = [path for path in failed if path < run[-1][0]]
        failed[:] = [path for path in failed if path > run[-1][0]]
        yield _partition(run, before)
    if failed:
        yield _partition([], failed)
