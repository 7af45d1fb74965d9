"""Running a chunk's units. The same code runs in a child process and on a Dask thread."""

import math
import operator
import types
from collections.abc import Callable, Iterable
from contextlib import closing, nullcontext, suppress
from functools import cache, partial
from time import monotonic
from typing import Any

import cloudpickle

from shoal._garbage import collector_paused
from shoal._imported import is_a
from shoal.pipeline.errors import describe
from shoal.pipeline.introspect.reach import Reach
from shoal.pipeline.isolation import nesting
from shoal.pipeline.isolation.fences import fences
from shoal.pipeline.isolation.protocol import (
    BETWEEN_ITEMS,
    CURRENT,
    RECORD,
    STARTED,
    STOP,
    ProgressMarker,
    overdue,
)
from shoal.pipeline.serialize.exceptions import Fault
from shoal.pipeline.serialize.pickles import unpickled
from shoal.pipeline.serialize.shared_value import size_of
from shoal.pipeline.store.items import StoredItems
from shoal.pipeline.store.segments import Damaged
from shoal.pipeline.store.slices import StoreError
from shoal.pipeline.tracing.tracer import Tracer
from shoal.pipeline.worker import metrics
from shoal.pipeline.worker.copying.common_parts import members_of, repeated_members, with_member
from shoal.pipeline.worker.copying.copies import (
    IMMUTABLE,
    ResultCopier,
    are_immutable,
    copy_of,
    is_own_frame,
    take_own,
)
from shoal.pipeline.worker.copying.generators import Generators
from shoal.pipeline.worker.copying.shared_inputs import Copies, SharedInputs
from shoal.pipeline.worker.functions import Position, Safeguards, StageFunctions, StepCall
from shoal.pipeline.worker.item_folder import CallFolders, ChunkFolders
from shoal.pipeline.worker.outbox import ExpandingOutbox, outbox_for
from shoal.pipeline.worker.output import Unstorable
from shoal.pipeline.worker.partitions import partitions_of
from shoal.pipeline.worker.parts import MOST_RESULT_BYTES, PART_BYTES, ChunkRequest, Emit
from shoal.pipeline.worker.run_records import RecordRun
from shoal.pipeline.worker.step_timer import StepTimer
from shoal.pipeline.worker.unread_block import UnreadBlock
from shoal.pipeline.worker.verbs import DROPPED


class StepFailed(Exception):
    """Carries the error of a map that was fused with an earlier one, as its cause."""

    def __init__(self, name: str, item: Any) -> None:
        self.name, self.item = name, item


class Runner:
    """A stage's functions with their shared inputs, and what `setup` returned in this process."""

    def __init__(
        self, functions: StageFunctions, shared: dict[str, Any], safeguards: Safeguards
    ) -> None:
        self.functions, self.safeguards, self.generators = functions, safeguards, Generators()
        self._reach = Reach(self.generators.note)
        if safeguards.own_draws:
            self._reach.add(functions.fns, shared)
        steps = enumerate(functions.steps)
        calls = [StepCall(step, number, protects=safeguards.copies) for number, step in steps]
        bound = {place: value for call in calls for place, value in call.bound.items()}
        self._shared = SharedInputs(shared | bound, protect=safeguards.copies)
        self._tracer = Tracer(functions.fns, shared.values()) if safeguards.records else None
        for call in calls:
            call.set_up(self._tracer.set_up if self._tracer else operator.call)
        self._first = calls[0]
        self._later = [(n, call, call.is_plain) for n, call in enumerate(calls[1:], 1)]
        self.takes_only_items = all(call.is_plain for call in calls) and not functions.spread
        plain = [fn for call in calls if (fn := call.as_plain(self._shared.fixed))]
        #: The steps as functions of the item, if nothing else that they take can change.
        self.plain = plain if len(plain) == len(calls) and not functions.spread else []

    def call(
        self, item: Any, position: Position, folders: CallFolders, inputs: Copies | None = None
    ) -> Any:
        folders.step = 0
        shared = (inputs or self._shared.new_copies()).for_item()
        if is_timed := folders.timer.is_on:
            folders.timer.enter(0)
        latest = [self._first(item if self.functions.spread else (item,), position, shared)]
        for number, call, is_plain in self._later:
            if latest[0] is DROPPED:
                break
            if call.step.name and self.safeguards.copies:
                folders.timer.leave()
                latest.append(take_own(latest))
            if is_timed:
                folders.timer.enter(number)
            folders.step, folders.step_input = number, latest[0]
            try:
                latest[0] = call.fn(latest[0]) if is_plain else call((latest[0],), position, shared)
            except Exception as error:
                if call.step.name:
                    raise StepFailed(call.step.name, latest[0]) from error
                raise
            finally:
                folders.step_input = None  # What nothing else refers to needs no copy.
        if is_timed:
            folders.timer.leave()
        return latest[0]

    def run(self, request: ChunkRequest, items: Any, marker: ProgressMarker, emit: Emit) -> Any:
        """Run units until they or the budget end, noting each on the marker as it starts.

        Return the seconds of each step, if there are several.
        """
        for variables in request.variables:
            variables.adopt(only_new=True)
        given = unpickled(items)
        merges = isinstance(given, StoredItems) and given.select
        with collector_paused() if merges else nullcontext():
            return self._run(request, given, marker, emit)

    def _run(self, request: ChunkRequest, given: Any, marker: ProgressMarker, emit: Emit) -> Any:
        items = given.load() if isinstance(given, StoredItems) else given
        code = _code_in(items[0]) if len(items) else []
        if self.safeguards.own_draws:
            self._reach.add(code)
        request = request._replace(only=request.only or range(len(request.positions)))
        stored = given if isinstance(given, StoredItems) else None
        with (
            nesting.joblib_loops_on(self.safeguards.nested),
            self._shared.copies() as inputs,
            self._tracing(request, items, code) as tracer,
            closing(outbox_for(request, self.functions, items, tracer, emit)) as outbox,
            closing(StepTimer(len(self.functions.steps))) as timer,
            ChunkFolders(marker, request.folders, request.positions, tracer, timer) as folders,
        ):
            _ChunkRun(self, request, items, stored, folders, inputs, tracer, outbox).run()
            outbox.send_rest()
        return timer.seconds

    def _tracing(self, request: ChunkRequest, items: Any, code: list[Any]) -> Any:
        if self._tracer is None or request.only is None:
            return nullcontext()
        files = self._tracer.item_files
        named = files.named_by_each(items, request.only) if request.notes_files else None
        return self._tracer.chunk(code, named)


class _ChunkRun:
    """Units run in spans, each as long as their results may wait to be checked and sent."""

    def __init__(
        self,
        runner: Runner,
        request: ChunkRequest,
        items: Any,
        stored: StoredItems | None,
        folders: ChunkFolders,
        inputs: Copies,
        tracer: Any,
        outbox: Any,
    ) -> None:
        self._runner, self._request, self._items = runner, request, items
        self._folders, self._marker = folders, folders.marker
        folders.may_be_spoilt = self._may_be_spoilt
        #: The first offset of the running span, and whether its inputs are known to have changed.
        self._span_start, self._has_changed = 0, False
        self._stored, self._inputs, self._tracer, self._outbox = stored, inputs, tracer, outbox
        self._offsets = request.only or range(len(request.positions))
        self._remaining = self._units_from(self._offsets.start)
        functions, copies = runner.functions, runner.safeguards.copies
        is_child = nesting.in_child and request.pickle_results
        #: Whether a result becomes bytes before the next unit starts, and so needs no copy.
        self._is_sent = bool(is_child or request.output) and not functions.combines
        self._records = self._record_run() if functions.takes_records else None
        self._copies_results = copies and not (self._records or functions.expands)
        # A child has its own copy of a lone unit, and stored units can be loaded again. An array's
        # rows share nothing, but are their own only if they will not have to run again.
        is_own = bool(stored and stored.are_apart) or (is_child and len(self._offsets) == 1)
        if is_child and is_a(items, "numpy", "ndarray") and not items.dtype.hasobject:
            is_own |= not inputs.may_change
        is_own &= bool(stored) or not (self._records and inputs.may_change)
        self._copies_items = copies and not is_own and not are_immutable(items)
        self._repeated = repeated_members(items) if self._copies_items else {}
        self._members = SharedInputs(self._repeated, protect=True).new_copies()
        is_direct = not (self._records or functions.expands or functions.takes_gaps)
        is_direct &= not (len(items) and type(items[0]) is UnreadBlock)
        is_direct &= bool(runner.plain) and not (self._copies_items or tracer)
        self._plain = _chained(runner.plain, folders) if is_direct else None

    def _record_run(self) -> RecordRun:
        runner, request = self._runner, self._request
        assert request.records
        return RecordRun(
            partial(runner.call, folders=self._folders, inputs=self._inputs),
            runner.functions.steps,
            request.records,
            request.timeout,
            self._folders,
            self._outbox.record_faults,
            cache(self._stored.load) if self._stored else lambda: self._items,
            are_plain=runner.takes_only_items,
            copies=runner.safeguards.copies,
        )

    def _units_from(self, start: int) -> Iterable[tuple[int, Any]]:
        units = enumerate(self._items[start : self._offsets.stop], start)
        takes_records = self._runner.functions.takes_records  # Those are counted instead.
        return units if takes_records else self._folders.timer.counting(units)

    def run(self) -> None:
        runner, request, inputs, outbox = self._runner, self._request, self._inputs, self._outbox
        drawn, deadline = runner.generators.states(), monotonic() + request.budget
        metrics.take()
        while outbox.next < self._offsets.stop:
            start = self._span_start = outbox.next
            error = self._run_span()
            # Only the first unit is sure to have seen no change, and not even that if it is many.
            sure = start + (self._records is None)
            has_changed, self._has_changed = self._inputs_have_changed(), False
            if has_changed and outbox.next + (error is not None) > sure:
                self._go_back_to(sure)
                error = None
            outbox.overhead = inputs.check_seconds + self._members.check_seconds
            is_due = monotonic() > outbox.due or self._is_large(outbox.values)
            if error is None and not is_due and outbox.next < self._offsets.stop:
                self._copy_last()
                continue
            runner.generators.refuse_if_drawn(drawn)
            if not self._is_sent:
                self._copy_last()
            outbox.send(failed=error is not None)
            if error is not None and not self._go_on_after(error):
                return
            too_large = outbox.sent_bytes > MOST_RESULT_BYTES and request.budget < math.inf
            is_over = monotonic() > deadline or too_large or self._marker[STOP]
            if is_over and outbox.next > self._offsets.start:
                return

    def _inputs_have_changed(self) -> bool:
        self._has_changed |= self._inputs.have_changed() | self._members.have_changed()
        return self._has_changed

    def _may_be_spoilt(self) -> bool:
        """A result can be thrown away afterwards, but not what an item has put in its folder."""
        is_first = self._records is None and self._marker[CURRENT] == self._span_start
        return not is_first and self._inputs_have_changed()

    def _go_back_to(self, offset: int) -> None:
        self._outbox.keep_until(offset)
        if self._stored and not self._copies_items:  # They may have changed themselves.
            self._items = self._stored.load()
        self._remaining = self._units_from(offset)

    def _run_span(self) -> BaseException | None:
        """Run units until one fails or it is time to stop. The last result is not yet copied."""
        outbox, marker, fn, copies = self._outbox, self._marker, self._plain, self._copies_results
        values, timeout = outbox.values, None if self._records else self._request.timeout
        before = now = monotonic()
        unchecked = min(self._inputs.unchecked_seconds(), self._members.unchecked_seconds())
        seconds = outbox.due - now if unchecked == math.inf else unchecked
        until, final = now + min(seconds, timeout or math.inf), self._offsets.stop - 1
        error: BaseException | None = None
        keep, clock, immutable = values.append, monotonic, IMMUTABLE  # Locals are quicker.
        quick = fences.put(marker, outbox.next, now)
        look = min(until, now + quick)  # A quick unit compares the clock only with this.
        try:
            for offset, item in self._remaining:
                marker[STARTED] = before = now
                marker[CURRENT] = offset
                keep(value := fn(item) if fn is not None else self._call(offset, item))
                if (now := clock()) < look and (type(value) in immutable or not copies):
                    continue
                if now >= until or offset == final:
                    break
                if copies and type(value) not in immutable:
                    if self._is_large(values):
                        break
                    del value
                    self._copy_last()
                    now = clock()
                if now >= look:
                    if now - before >= quick:
                        quick = fences.put(marker, offset + 1, now)
                    look = min(until, now + quick)
        except BaseException as raised:
            error, now = raised, monotonic()
        self._folders.timer.pause()
        fences.put(marker, BETWEEN_ITEMS, now)
        marker[STARTED] = now
        marker[CURRENT], outbox.last = BETWEEN_ITEMS, now - before
        if error is None and timeout and now - before > timeout:  # Between the watchdog's ticks.
            values.pop()
            return TimeoutError(overdue(timeout))
        return error

    def _is_large(self, values: list[Any]) -> bool:
        """Tell that the last result is better sent at once than copied."""
        return self._is_sent and bool(values) and size_of(values[-1], 1) >= PART_BYTES

    def _call(self, offset: int, item: Any) -> Any:
        if self._tracer is None:
            return self._result_of(offset, item)
        item = self._tracer.begin_unit(item)
        try:
            return self._result_of(offset, item)
        finally:
            self._tracer.end_unit(offset, item)
            self._folders.end_unit()

    def _result_of(self, offset: int, item: Any) -> Any:
        if type(item) is UnreadBlock:
            item = item.read()
        if item is DROPPED:
            result: Any = DROPPED
        elif self._records:
            earlier = self._stored and self._stored.earlier_at(offset)
            result = self._records.run(offset, self._own(item), earlier or None)
        else:
            result = self._runner.call(
                self._own(item), self._request.positions[offset], self._folders, self._inputs
            )
        if not isinstance(self._outbox, ExpandingOutbox):
            return result
        return self._outbox.expand(() if result is DROPPED else self._runs_in(result))

    def _runs_in(self, result: Any) -> Any:
        if self._runner.functions.steps[-1].verb == "split":
            return self._folders.timer.drawing(result)
        if not self._records:
            cut = partitions_of(result, copies=self._runner.safeguards.copies)
            result = cut if type(result) in (list, tuple) else self._folders.timer.drawing(cut)
        return ([partition] for partition in result)

    def _own(self, item: Any) -> Any:
        if not self._copies_items:
            return item
        members = members_of(item)
        for name, common in self._repeated.items():
            if len(members) == 1 and members[0] is common:
                return with_member(item, self._members.for_item()[name])
        return copy_of(item) if members else with_member(item, None)

    def _copy_last(self) -> None:
        if (values := self._outbox.values) and self._copies_results and not is_own_frame(values):
            values[-1] = copy_of(values[-1], ResultCopier)

    def _go_on_after(self, error: BaseException) -> bool:
        if isinstance(error, KeyboardInterrupt) and not self._request.pickle_results:
            raise error  # A real Ctrl-C: only the driver gets those.
        if isinstance(error, StoreError | Unstorable | Damaged):
            raise error  # It is not this unit's, or may not be.
        fault = _fault_of(error)
        record, self._marker[RECORD] = int(self._marker[RECORD]), 0
        if record and fault.spoils_process and nesting.in_child:
            fault.record = record - 1
        self._outbox.send_fault(fault)
        return not (self._request.stop_at_failure or fault.spoils_process)


def _chained(fns: list[Callable[[Any], Any]], folders: CallFolders) -> Callable[[Any], Any]:
    steps = folders.timer.following(list(enumerate(fns)))

    def chain(value: Any) -> Any:
        for folders.step, fn in steps:
            folders.step_input = value
            if (value := fn(value)) is DROPPED:
                break
        folders.step_input = None
        return value

    return fns[0] if len(fns) == 1 else chain


def _fault_of(error: BaseException) -> Fault:
    if not isinstance(error, StepFailed) or error.__cause__ is None:
        return Fault.caught(error)
    fault = Fault.caught(error.__cause__)
    fault.step = error.name, cloudpickle.dumps(describe(error.item))
    with suppress(Exception):
        fault.step = error.name, cloudpickle.dumps(error.item)
    return fault


def _code_in(item: Any) -> list[Any]:
    """Return the functions and classes that an item brings, which may use generators or caches."""
    parts = item if isinstance(item, tuple) else (item,)
    return [
        x if isinstance(x, types.FunctionType) else type(x)
        for x in parts
        if type(x) not in IMMUTABLE
    ]
