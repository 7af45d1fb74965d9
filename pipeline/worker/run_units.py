"""Running a chunk's units. The same code runs in a child process and on a Dask thread."""

import functools
import inspect
import math
import operator
import types
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from time import monotonic
from typing import Any, NamedTuple

from shoal._imported import is_a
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
from shoal.pipeline.tracing.tracer import Tracer
from shoal.pipeline.worker import metrics
from shoal.pipeline.worker.copying.common_parts import members_of, repeated_members, with_member
from shoal.pipeline.worker.copying.copies import IMMUTABLE, ResultCopier, are_immutable, copy_of
from shoal.pipeline.worker.copying.generators import Generators
from shoal.pipeline.worker.copying.shared_inputs import Copies, SharedInputs
from shoal.pipeline.worker.parts import ChunkRequest, Outbox, Part

# Results leave the child this often, so that a crash later in the chunk cannot take them.
_FLUSH_SECONDS = 0.02
#: A chunk hands back its other units once its results reach this size.
MOST_RESULT_BYTES = 16 << 20


class Safeguards(NamedTuple):
    """What is done around each unit."""

    #: It runs with the driver's settings, also on a thread.
    follows_driver: bool = True
    #: It gets its own inputs, and its result is copied as it returns.
    copies: bool = False
    #: It may not draw from a random generator that other units have too.
    own_draws: bool = False
    #: What it reads and writes is recorded, for a checkpoint.
    records: bool = False

    @classmethod
    def of(cls, functions: "StageFunctions", releases_gil: bool) -> "Safeguards":
        """Our own kernels need none: the contract suite holds them to the same promises."""
        wanted = not releases_gil or any(map(is_users_function, [functions.fn, *functions.steps]))
        return cls(follows_driver=wanted, copies=wanted, own_draws=wanted)


def is_users_function(fn: Any) -> bool:
    """Tell a function that is not one of shoal's own, nor one that only picks from a result."""
    while isinstance(fn, functools.partial):
        fn = fn.func
    is_ours = str(getattr(fn, "__module__", "")).startswith("shoal.")
    return not (is_ours or isinstance(fn, operator.itemgetter))


class StageFunctions(NamedTuple):
    """What to do with each unit."""

    fn: Callable[..., Any]
    steps: tuple[Callable[[Any], Any], ...] = ()
    setup: Callable[[], Any] | None = None
    seed: int | None = None
    key: Callable[[Any], Any] | None = None
    #: Whether a unit is a tuple of arguments, from zipped iterables.
    spread: bool = False
    #: The operator of a reduction that follows.
    op: Callable[[Any, Any], Any] | None = None

    def start(self, shared: dict[str, Any], safeguards: Safeguards) -> "Runner":
        return Runner(self, shared, safeguards)


class Runner:
    """A stage's functions with their shared inputs, and what `setup` returned in this process."""

    def __init__(
        self, functions: StageFunctions, shared: dict[str, Any], safeguards: Safeguards
    ) -> None:
        self.functions, self.safeguards, self.generators = functions, safeguards, Generators()
        self._reach = Reach(self.generators.note)
        if safeguards.own_draws:
            self._reach.add(functions.fn, functions.steps, shared)
        self._bound = _bound_arguments(functions.fn) if safeguards.copies else {}
        self._shared = SharedInputs(shared | self._bound, protect=safeguards.copies)
        self._tracer = (
            Tracer([functions.fn, *functions.steps], shared.values())
            if safeguards.records
            else None
        )
        extra = None
        if functions.setup:
            extra = self._tracer.set_up(functions.setup) if self._tracer else functions.setup()
        if extra is not None and not hasattr(extra, "keys"):
            kind = type(extra).__name__
            raise TypeError(f"setup() must return a dict of keyword arguments, not a {kind}.")
        self._extra = dict(extra or {})
        takes_more = functions.steps or functions.spread or shared or self._bound or self._extra
        self.takes_item_alone = functions.seed is None and not takes_more

    def call(self, item: Any, position: int, inputs: Copies | None = None) -> Any:
        functions, keywords = self.functions, (inputs or self._shared.new_copies()).for_item()
        fn, arguments = functions.fn, item if functions.spread else (item,)
        if self._bound:
            fn, keywords = _rebound(fn, keywords)
        if self._extra:
            keywords = keywords | self._extra
        if functions.seed is not None:
            keywords = keywords | {"rng": _generator(functions, item, position)}
        value = fn(*arguments, **keywords)
        for step in functions.steps:
            value = step(value)
        return value

    def run(
        self,
        request: ChunkRequest,
        items: Any,
        marker: ProgressMarker,
        emit: Callable[[Part], None],
    ) -> None:
        """Run units until they or the budget end, noting each on the marker as it starts."""
        for variables in request.variables:
            variables.adopt(only_new=True)
        items = unpickled(items)
        code = _code_in(items[0]) if len(items) else []
        if self.safeguards.own_draws:
            self._reach.add(code)
        tracing = self._tracer.chunk(code) if self._tracer else nullcontext()
        with self._shared.copies() as inputs, tracing as tracer:
            _ChunkRun(self, request, items, marker, inputs, tracer).run(emit)


class _ChunkRun:
    """Units run in spans, each as long as their results may wait to be checked and sent."""

    def __init__(
        self,
        runner: Runner,
        request: ChunkRequest,
        items: Any,
        marker: ProgressMarker,
        inputs: Copies,
        tracer: Any,
    ) -> None:
        self._runner, self._request, self._items, self._marker = runner, request, items, marker
        self._inputs, self._tracer = inputs, tracer
        self._offsets = request.only or range(len(request.positions))
        self._remaining = self._units_from(self._offsets.start)
        copies = runner.safeguards.copies
        # A child sends a result before the next unit starts. It has its own copy of a lone unit,
        # and of an array's rows unless they may have to run again.
        self._is_child = nesting.in_child and request.pickle_results
        are_rows = is_a(items, "numpy", "ndarray") and not items.dtype.hasobject
        is_own = self._is_child and (
            len(self._offsets) == 1 or (are_rows and not inputs.may_change)
        )
        self._copies_items = copies and not is_own and not are_immutable(items)
        self._repeated = repeated_members(items) if self._copies_items else {}
        self._members = SharedInputs(self._repeated, protect=True).new_copies()
        self._is_plain = runner.takes_item_alone and not (self._copies_items or tracer)

    def _units_from(self, start: int) -> Iterator[tuple[int, Any]]:
        return enumerate(self._items[start : self._offsets.stop], start)

    def run(self, emit: Callable[[Part], None]) -> None:
        runner, request, inputs = self._runner, self._request, self._inputs
        outbox = Outbox(request, runner.functions.op, self._offsets.start, self._tracer, emit)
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
            is_due = monotonic() - outbox.began > _FLUSH_SECONDS
            if error is None and not is_due and outbox.next < self._offsets.stop:
                self._copy_last(outbox)
                continue
            runner.generators.refuse_if_drawn(drawn)
            if request.fold or not self._is_child:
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
        fn, plain = self._runner.functions.fn, self._is_plain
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
                    values[-1], now = copy_of(value, ResultCopier), clock()
        except BaseException as raised:
            error, now = raised, monotonic()
        marker[CURRENT], outbox.last = BETWEEN_ITEMS, now - before
        if error is None and timeout and now - before > timeout:  # Between the watchdog's ticks.
            values.pop()
            return TimeoutError(overdue(timeout))
        return error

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
        fault = Fault.caught(error)
        outbox.send_fault(fault)
        return not (self._request.stop_at_failure or fault.spoils_process)


def _code_in(item: Any) -> list[Any]:
    """Return the functions and classes that an item brings, which may use generators or caches."""
    parts = item if isinstance(item, tuple) else (item,)
    return [
        x if isinstance(x, types.FunctionType) else type(x)
        for x in parts
        if type(x) not in IMMUTABLE
    ]


def _bound_arguments(fn: Any) -> dict[Any, Any]:
    """Return a partial function's data, which is shared by its items as `shared` is."""
    if type(fn) is not functools.partial:
        return {}
    bound: dict[Any, Any] = {**dict(enumerate(fn.args)), **fn.keywords}
    wraps = not is_users_function(fn)  # A workload's partial holds the user's own function.
    return {
        (place,): value
        for place, value in bound.items()
        if type(value) not in IMMUTABLE
        and not (inspect.isroutine(value) or (wraps and callable(value)))
    }


def _rebound(fn: Any, inputs: dict[Any, Any]) -> tuple[Any, dict[str, Any]]:
    """Return a partial function with its data from among `inputs`, and the rest of those."""
    args = [inputs.get((place,), value) for place, value in enumerate(fn.args)]
    keywords = {name: inputs.get((name,), value) for name, value in fn.keywords.items()}
    shared = {name: value for name, value in inputs.items() if isinstance(name, str)}
    return functools.partial(fn.func, *args, **keywords), shared


def _generator(functions: StageFunctions, item: Any, position: int) -> Any:
    """Return the unit's own random stream, which no chunking or scheduler can change."""
    import numpy as np

    branch: tuple[int, ...] = (position,)
    if functions.key:
        branch = tuple(np.frombuffer(key_digest(functions, item), "<u4").tolist())
    return np.random.Generator(
        np.random.PCG64(np.random.SeedSequence(functions.seed, spawn_key=branch))
    )


def key_digest(functions: StageFunctions, item: Any) -> bytes:
    from shoal.pipeline.digest.frozen import seed_digest

    assert functions.key
    return seed_digest(functions.key(*item) if functions.spread else functions.key(item))
