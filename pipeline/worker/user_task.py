"""The wrapper around each task of a user's graph: retries, isolation, and word to the driver."""

import threading
import time
from typing import Any, NamedTuple

from dask.typing import Key

from shoal.cluster.schedulers import running_worker
from shoal.pipeline.errors import retry_delay
from shoal.pipeline.introspect.dask_tasks import literals
from shoal.pipeline.serialize.exceptions import Fault
from shoal.pipeline.serialize.memmaps import Maps
from shoal.pipeline.serialize.pickles import unpickled
from shoal.pipeline.serialize.shared_value import SharedValue
from shoal.pipeline.store import values as stored_values
from shoal.pipeline.store.segments import Receipt
from shoal.pipeline.tracing import hooks
from shoal.pipeline.tracing.states import States
from shoal.pipeline.tracing.tracer import following_caches
from shoal.pipeline.worker.context import TaskContext, move_if_job_is_ending
from shoal.pipeline.worker.functions import Safeguards, StageFunctions, Step
from shoal.pipeline.worker.loaded_stage import LoadedStage
from shoal.pipeline.worker.parts import ChunkRequest, Part
from shoal.pipeline.worker.task import run_chunk

#: A task that took this long is worth saving.
SLOW_SECONDS = 1.0


class TaskOptions(NamedTuple):
    """What every task of one graph is run under."""

    context: Any
    driver: SharedValue
    variables: SharedValue
    retries: int
    first_delay: float
    timeout: float | None
    has_checkpoint: bool
    #: The number of the stage that the task is shown in.
    stage: int


class UserTask:
    """A user's task, held where Dask does not evaluate it."""

    def __init__(self, task: Any, number: int, isolate: bool, maps: Maps) -> None:
        # Wrapped, so that the scheduler need not import the user's modules.
        self.task, self.number, self.isolate = SharedValue(task, maps=maps), number, isolate


class TaskReport(NamedTuple):
    number: int
    seconds: float
    attempts: int = 1
    fault: Fault | None = None
    #: The result, if it is to be saved.
    value: Receipt | None = None
    worker: str = ""
    thread: int = 0
    ended: float = 0.0
    touched: States | None = None
    gave_none: bool = False


class SkippedTask:
    """Stands for the result of a task that failed, was stopped, or needed one that did."""

    def __init__(self, cause: int | None) -> None:
        self.cause = cause


def run_task(
    user_task: UserTask, options: TaskOptions, saves: bool, keys: tuple[Key, ...], *values: Any
) -> Any:
    if skipped := next((value for value in values if isinstance(value, SkippedTask)), None):
        return skipped
    context: TaskContext = options.context() if callable(options.context) else options.context
    inputs = dict(zip(keys, values, strict=True))
    request = ChunkRequest([user_task.number], options.stage, timeout=options.timeout)
    for attempt in range(1, options.retries + 2):
        result = _attempt(user_task, inputs, request, options, context)
        if result is None:
            move_if_job_is_ending()
            return SkippedTask(None)
        if not isinstance(result, Fault):
            value, seconds = result.values[0], result.seconds  # type: ignore[index]
            touched = result.accesses and result.accesses.stage | result.accesses.units.get(0, {})
            keep = saves or (options.has_checkpoint and seconds >= SLOW_SECONDS)
            saved = _snapshot(value) if keep else None
            report = TaskReport(user_task.number, seconds, attempt, None, saved, *_where_and_when())
            context.tell(report._replace(touched=touched, gave_none=value is None))
            return value
        if attempt <= options.retries:
            _pause(retry_delay(options.first_delay, attempt), context)
    assert isinstance(result, Fault)
    context.tell(TaskReport(user_task.number, 0, attempt, result, None, *_where_and_when()))
    return SkippedTask(user_task.number)


def _attempt(
    user_task: UserTask,
    inputs: dict[Key, Any],
    request: ChunkRequest,
    options: TaskOptions,
    context: TaskContext,
) -> Part | Fault | None:
    """Return the part with a task's value, or its fault, or None if the run is stopping."""
    loaded = LoadedStage(
        _CALL,
        {},
        options.variables,
        options.driver.value(),
        Safeguards(records=options.has_checkpoint),
    )
    try:
        outcome = run_chunk(loaded, request, [(user_task.task, inputs)], context, user_task.isolate)
        if outcome.parts:
            part = outcome.parts[0]
            return part.fault or part._replace(values=unpickled(part.values))
    except Exception as error:  # Its inputs or its result could not cross to or from the child.
        return Fault.caught(error)
    if outcome.interrupted:
        raise KeyboardInterrupt
    return outcome.fault


def _where_and_when() -> tuple[str, int, float]:
    return getattr(running_worker(), "address", ""), threading.get_native_id(), time.time()


def _call(task: SharedValue, inputs: dict[Key, Any]) -> Any:
    node = task.value() if task.is_open else task.pickled().load()
    if (log := hooks.current()) is None:
        return node(inputs)
    with following_caches(log, list(filter(callable, literals(node)))):
        return node(inputs)


_CALL = SharedValue(StageFunctions((Step(_call),), spread=True))


def _pause(seconds: float, context: TaskContext) -> None:
    deadline = time.monotonic() + seconds
    while not context.check_in() and (left := deadline - time.monotonic()) > 0:
        time.sleep(min(left, 0.05))


def _snapshot(value: Any) -> Receipt | None:
    """Copy a result before a later task can change it. One that cannot be pickled is not saved."""
    try:
        return Receipt.of(stored_values.dump([value])[0])
    except Exception:
        return None
