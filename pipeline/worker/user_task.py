"""The wrapper around each task of a user's graph: retries, isolation, and word to the driver."""

import threading
import time
from typing import Any, NamedTuple

from dask.typing import Key

from shoal.cluster.schedulers import running_worker
from shoal.pipeline.driver.options import retry_delay
from shoal.pipeline.plan.from_dask import literals
from shoal.pipeline.serialize.memmaps import Maps
from shoal.pipeline.serialize.pickles import Fault, Packed, opened, pack
from shoal.pipeline.serialize.shared_value import Box
from shoal.pipeline.tracing import hooks
from shoal.pipeline.tracing.states import States
from shoal.pipeline.tracing.tracer import following_caches
from shoal.pipeline.worker.context import Site, move_if_job_is_ending
from shoal.pipeline.worker.parts import Order, Part
from shoal.pipeline.worker.run_units import Recipe, Safeguards
from shoal.pipeline.worker.task import Work, run_chunk

#: A task that took this long is worth saving.
SLOW_SECONDS = 1.0


class Rules(NamedTuple):
    """What every task of one graph is run under."""

    site: Any
    driver: Box
    variables: Box
    retries: int
    first_delay: float
    timeout: float | None
    has_checkpoint: bool


class Guarded:
    """A user's task, held where Dask does not evaluate it."""

    def __init__(self, task: Any, number: int, isolate: bool, maps: Maps) -> None:
        # Boxed, so that the scheduler need not import the user's modules.
        self.task, self.number, self.isolate = Box(task, maps=maps), number, isolate


class Report(NamedTuple):
    number: int
    seconds: float
    attempts: int = 1
    fault: Fault | None = None
    #: The result, if it is to be saved.
    value: Packed | None = None
    worker: str = ""
    thread: int = 0
    ended: float = 0.0
    touched: States | None = None
    gave_none: bool = False


class Skipped:
    """Stands for the result of a task that failed, was stopped, or needed one that did."""

    def __init__(self, cause: int | None) -> None:
        self.cause = cause


def guard(guarded: Guarded, rules: Rules, saves: bool, keys: tuple[Key, ...], *values: Any) -> Any:
    if skipped := next((value for value in values if isinstance(value, Skipped)), None):
        return skipped
    site: Site = rules.site() if callable(rules.site) else rules.site
    inputs = dict(zip(keys, values, strict=True))
    order = Order([guarded.number], timeout=rules.timeout)
    for attempt in range(1, rules.retries + 2):
        result = _attempt(guarded, inputs, order, rules, site)
        if result is None:
            move_if_job_is_ending()
            return Skipped(None)
        if not isinstance(result, Fault):
            value, seconds = result.values[0], result.seconds  # type: ignore[index]
            touched = result.accesses and result.accesses.stage | result.accesses.units.get(0, {})
            keep = saves or (rules.has_checkpoint and seconds >= SLOW_SECONDS)
            saved = _snapshot(value) if keep else None
            report = Report(guarded.number, seconds, attempt, None, saved, *_where_and_when())
            site.tell(report._replace(touched=touched, gave_none=value is None))
            return value
        if attempt <= rules.retries:
            _pause(retry_delay(rules.first_delay, attempt), site)
    assert isinstance(result, Fault)
    site.tell(Report(guarded.number, 0, attempt, result, None, *_where_and_when()))
    return Skipped(guarded.number)


def _attempt(
    guarded: Guarded, inputs: dict[Key, Any], order: Order, rules: Rules, site: Site
) -> Part | Fault | None:
    """Return the part with a task's value, or its fault, or None if the run is stopping."""
    work = Work(
        _CALL, {}, rules.variables, rules.driver.value(), Safeguards(records=rules.has_checkpoint)
    )
    try:
        outcome = run_chunk(work, order, [(guarded.task, inputs)], site, guarded.isolate)
        if outcome.parts:
            part = outcome.parts[0]
            return part.fault or part._replace(values=opened(part.values))
    except Exception as error:  # Its inputs or its result could not cross to or from the child.
        return Fault.caught(error)
    if outcome.interrupted:
        raise KeyboardInterrupt
    return outcome.fault


def _where_and_when() -> tuple[str, int, float]:
    return getattr(running_worker(), "address", ""), threading.get_native_id(), time.time()


def _call(task: Box, inputs: dict[Key, Any]) -> Any:
    node = task.value() if task.is_open else task.packed().load()
    if (recorder := hooks.current()) is None:
        return node(inputs)
    with following_caches(recorder, list(filter(callable, literals(node)))):
        return node(inputs)


_CALL = Box(Recipe(_call, spread=True))


def _pause(seconds: float, site: Site) -> None:
    deadline = time.monotonic() + seconds
    while not site.check_in() and (left := deadline - time.monotonic()) > 0:
        time.sleep(min(left, 0.05))


def _snapshot(value: Any) -> Packed | None:
    """Copy a result before a later task can change it. One that cannot be pickled is not saved."""
    try:
        return Packed(*(bytes(segment) for segment in pack(value).segments))
    except Exception:
        return None
