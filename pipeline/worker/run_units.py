"""Running a chunk's units. The same code runs in a child process and on a Dask thread."""

import math
import operator
import types
from collections.abc import Iterator
from contextlib import closing, nullcontext, suppress
from time import monotonic
from typing import Any

import cloudpickle

from shoal._imported import is_a
from shoal.pipeline.errors import describe
from shoal.pipeline.introspect.reach import Reach
from shoal.pipeline.isolation import nesting
from shoal.pipeline.isolation.protocol import (
    BETWEEN_ITEMS,
    CURRENT,
    STARTED,
    STOP,
    ProgressMarker,
    overdue,
)
from shoal.pipeline.serialize.exceptions import Fault
from shoal.pipeline.serialize.pickles import unpickled
from shoal.pipeline.serialize.shared_value import size_of
from shoal.pipeline.store.items import StoredItems
from shoal.pipeline.tracing.tracer import Tracer
from shoal.pipeline.worker import metrics
from shoal.pipeline.worker.copying.common_parts import members_of, repeated_members, with_member
from shoal.pipeline.worker.copying.copies import (
    IMMUTABLE,
    ResultCopier,
    are_immutable,
    copy_of,
    take_own,
)
from shoal.pipeline.worker.copying.generators import Generators
from shoal.pipeline.worker.copying.shared_inputs import Copies, SharedInputs
from shoal.pipeline.worker.functions import Safeguards, StageFunctions, StepCall
from shoal.pipeline.worker.parts import MOST_RESULT_BYTES, PART_BYTES, ChunkRequest, Emit, Outbox

# Results leave the child this often, so that a crash later in the chunk cannot take them.
_FLUSH_SECONDS = 0.02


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
        self._first, self._later = calls[0], [(call, call.is_plain) for call in calls[1:]]
        self.takes_item_alone = self._first.is_plain and not (self._later or functions.spread)

    def call(self, item: Any, position: int, inputs: Copies | None = None) -> Any:
        shared = (inputs or self._shared.new_copies()).for_item()
        latest = [self._first(item if self.functions.spread else (item,), position, shared)]
        for call, is_plain in self._later:
            if is_plain:
                latest[0] = call.step.fn(latest[0])
            elif not call.step.name:
                latest[0] = call((latest[0],), position, shared)
            else:
                own = take_own(latest) if self.safeguards.copies else latest.pop()
                try:
                    latest.append(call((own,), position, shared))
                except Exception as error:
                    raise StepFailed(call.step.name, own) from error
                del own
        return latest[0]

    def run(self, request: ChunkRequest, items: Any, marker: ProgressMarker, emit: Emit) -> None:
        """Run units until they or the budget end, noting each on the marker as it starts."""
        for variables in request.variables:
            variables.adopt(only_new=True)
        items, are_apart = unpickled(items), False
        if isinstance(items, StoredItems):
            items, are_apart = items.load(), items.are_apart
        code = _code_in(items[0]) if len(items) else []
        if self.safeguards.own_draws:
            self._reach.add(code)
        request = request._replace(only=request.only or range(len(request.positions)))
        with self._shared.copies() as inputs, self._tracing(request, items, code) as tracer:
            chunk = _ChunkRun(self, request, items, are_apart, marker, inputs, tracer)
            with closing(Outbox(request, self.functions.op, items, tracer, emit)) as outbox:
                chunk.run(outbox)
                outbox.send_subtrees()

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
        are_apart: bool,
        marker: ProgressMarker,
        inputs: Copies,
        tracer: Any,
    ) -> None:
        self._runner, self._request, self._items, self._marker = runner, request, items, marker
        self._inputs, self._tracer = inputs, tracer
        self._offsets = request.only or range(len(request.positions))
        self._remaining = self._units_from(self._offsets.start)
        copies = runner.safeguards.copies
        is_child = nesting.in_child and request.pickle_results
        #: Whether a result becomes bytes before the next unit starts, and so needs no copy.
        self._is_sent = bool(is_child or request.output) and not runner.functions.op
        # A child has its own copy of a lone unit. Units that share nothing are their own too,
        # unless they may have to run again.
        are_apart |= is_child and is_a(items, "numpy", "ndarray") and not items.dtype.hasobject
        is_own = (is_child and len(self._offsets) == 1) or (are_apart and not inputs.may_change)
        self._copies_items = copies and not is_own and not are_immutable(items)
        self._repeated = repeated_members(items) if self._copies_items else {}
        self._members = SharedInputs(self._repeated, protect=True).new_copies()
        self._is_plain = runner.takes_item_alone and not (self._copies_items or tracer)

    def _units_from(self, start: int) -> Iterator[tuple[int, Any]]:
        return enumerate(self._items[start : self._offsets.stop], start)

    def run(self, outbox: Outbox) -> None:
        runner, request, inputs = self._runner, self._request, self._inputs
        drawn, deadline = runner.generators.states(), monotonic() + request.budget
        metrics.take()
        while outbox.next < self._offsets.stop:
            start = outbox.next
            error = self._run_span(outbox)
            ran = outbox.next - start + (error is not None)
            has_changed = inputs.have_changed() | self._members.have_changed()
            if has_changed and ran > 1:  # Only the first is sure to have seen no change.
                outbox.keep_until(start + 1)
                self._remaining = self._units_from(start + 1)
                error = None
            outbox.overhead = inputs.check_seconds + self._members.check_seconds
            is_due = monotonic() - outbox.began > _FLUSH_SECONDS or self._is_large(outbox.values)
            if error is None and not is_due and outbox.next < self._offsets.stop:
                self._copy_last(outbox)
                continue
            runner.generators.refuse_if_drawn(drawn)
            if not self._is_sent:
                self._copy_last(outbox)
            outbox.send(failed=error is not None)
            if error is not None and not self._go_on_after(error, outbox):
                return
            too_large = outbox.sent_bytes > MOST_RESULT_BYTES and request.budget < math.inf
            if monotonic() > deadline or too_large or self._marker[STOP]:
                return

    def _run_span(self, outbox: Outbox) -> BaseException | None:
        """Run units until one fails or it is time to stop. The last result is not yet copied."""
        marker, values, timeout = self._marker, outbox.values, self._request.timeout
        fn, plain = self._runner.functions.steps[0].fn, self._is_plain
        copies = self._runner.safeguards.copies
        before = now = monotonic()
        unchecked = min(self._inputs.unchecked_seconds(), self._members.unchecked_seconds())
        seconds = outbox.began + _FLUSH_SECONDS - now if unchecked == math.inf else unchecked
        until, final = now + min(seconds, timeout or math.inf), self._offsets.stop - 1
        error: BaseException | None = None
        keep, clock, immutable = values.append, monotonic, IMMUTABLE  # Locals are quicker.
        try:
            for offset, item in self._remaining:
                marker[STARTED] = before = now
                marker[CURRENT] = offset
                keep(value := fn(item) if plain else self._call(offset, item))
                if (now := clock()) >= until:
                    break
                if type(value) not in immutable and copies and offset < final:
                    if self._is_large(values):
                        break
                    values[-1], now = copy_of(value, ResultCopier), clock()
        except BaseException as raised:
            error, now = raised, monotonic()
        marker[CURRENT], outbox.last = BETWEEN_ITEMS, now - before
        if error is None and timeout and now - before > timeout:  # Between the watchdog's ticks.
            values.pop()
            return TimeoutError(overdue(timeout))
        return error

    def _is_large(self, values: list[Any]) -> bool:
        """Tell that the last result is better sent at once than copied."""
        return self._is_sent and bool(values) and size_of(values[-1], 1) >= PART_BYTES

    def _call(self, offset: int, item: Any) -> Any:
        position = self._request.positions[offset]
        if self._tracer is None:
            own = self._own(item) if self._copies_items else item
            return self._runner.call(own, position, self._inputs)
        item = self._tracer.begin_unit(item)
        try:
            return self._runner.call(self._own(item), position, self._inputs)
        finally:
            self._tracer.end_unit(offset, item)

    def _own(self, item: Any) -> Any:
        if not self._copies_items:
            return item
        members = members_of(item)
        for name, common in self._repeated.items():
            if len(members) == 1 and members[0] is common:
                return with_member(item, self._members.for_item()[name])
        return copy_of(item) if members else with_member(item, None)

    def _copy_last(self, outbox: Outbox) -> None:
        if outbox.values and self._runner.safeguards.copies:
            outbox.values[-1] = copy_of(outbox.values[-1], ResultCopier)

    def _go_on_after(self, error: BaseException, outbox: Outbox) -> bool:
        if isinstance(error, KeyboardInterrupt) and not self._request.pickle_results:
            raise error  # A real Ctrl-C: only the driver gets those.
        fault = _fault_of(error)
        outbox.send_fault(fault)
        return not (self._request.stop_at_failure or fault.spoils_process)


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
