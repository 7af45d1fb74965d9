"""The run loop's one stream of events, and the counts that follow from it. Displays only listen."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from shoal.pipeline.errors import Failure
from shoal.pipeline.worker.metrics import UserMetrics
from shoal.pipeline.worker.parts import Outcome


@dataclass(frozen=True)
class WorkFound:
    """More units are known of."""

    units: int
    #: 1 as a generator of unknown length starts, and -1 as it ends.
    streams: int = 0


@dataclass(frozen=True)
class StageStarted:
    name: str
    unit: str
    #: Returns the unit at a position, while it is running or just back.
    unit_at: Callable[[int], Any] | None = None
    #: Tells the stages of one run apart.
    number: int = 0


@dataclass(frozen=True)
class StageEnded:
    number: int


@dataclass(frozen=True)
class ChunkStarted:
    units: int


class Span(NamedTuple):
    """Units that ran one after another."""

    positions: Sequence[int]
    started: float
    seconds: float
    #: The seconds of the last unit. Those before it took under 20 ms together.
    last: float
    failed: bool = False


@dataclass(frozen=True)
class ChunkEnded:
    """A chunk has come back, whatever became of its units."""

    units: int
    worker: str = ""
    thread: int = 0
    started: float = 0.0
    seconds: float = 0.0
    spans: Sequence[Span] = ()
    #: The bytes of items and results that crossed between processes.
    moved: int = 0
    stage: int = 0


def chunk_ended(
    stage: int, positions: Sequence[int], outcome: Outcome, input_bytes: int
) -> ChunkEnded:
    late = time.time() - outcome.started - outcome.seconds
    started = outcome.started + (0 if 0 <= late < 30 else late)  # A worker's clock may be wrong.
    spans = [
        Span(
            positions[part.offsets.start : part.offsets.stop],
            started + part.began - outcome.began,
            part.seconds or part.last,
            part.last,
            bool(part.fault),
        )
        for part in outcome.parts
    ]
    pickled = [part.nbytes for part in outcome.parts if not isinstance(part.values, list)]
    moved = sum(pickled) + (input_bytes if pickled else 0)
    worker, thread = outcome.worker, outcome.thread
    return ChunkEnded(len(positions), worker, thread, started, outcome.seconds, spans, moved, stage)


@dataclass(frozen=True)
class WorkerStatus:
    """The workers as they are now, and their batch jobs if they have any."""

    #: Items that can run at once.
    slots: int
    workers: Sequence[dict[str, Any]] = ()
    queue: dict[str, Any] | None = None


@dataclass(frozen=True)
class UnitsDone:
    """Units have their results, saved if there is a checkpoint."""

    units: int
    #: Their cost, in units of average cost.
    weight: float = 0.0
    resumed: bool = False


@dataclass(frozen=True)
class UnitFailed:
    failure: Failure
    stage: int


@dataclass(frozen=True)
class Notice:
    """Something that the user must hear even without a progress display."""

    text: str


@dataclass(frozen=True)
class Tick:
    """Time has passed."""


@dataclass(frozen=True)
class RunEnded:
    state: str
    error: BaseException | None = None


Event = (
    WorkFound
    | StageStarted
    | StageEnded
    | ChunkStarted
    | ChunkEnded
    | WorkerStatus
    | UserMetrics
    | UnitsDone
    | UnitFailed
    | Notice
    | Tick
    | RunEnded
)


@dataclass(frozen=True)
class Progress:
    """How far a run is. Counts are of items, batches or tasks, over all its stages.

    Attributes
    ----------
    name : str
        The current stage's.
    unit : str
        "item", "batch", "partition" or "task".
    state : str
        "running", "finished", "failed" or "cancelled".
    total : int or None
        None while a generator is still giving items.
    done : int
        Units with a result, `resumed` ones among them.
    resumed, failed, running : int
    seconds : float
        Since the start.
    rate : float
        Units computed a second.
    seconds_left : float or None
    waiting : str
        What batch jobs are waiting for, in the queue's words. Otherwise empty.
    """

    name: str
    unit: str = "item"
    state: str = "running"
    total: int | None = None
    done: int = 0
    resumed: int = 0
    failed: int = 0
    running: int = 0
    seconds: float = 0.0
    rate: float = 0.0
    seconds_left: float | None = None
    waiting: str = ""


class Tally:
    """Adds events up."""

    def __init__(self, name: str) -> None:
        self._stage = StageStarted(name, "item")
        self._start = time.monotonic()
        self._final: Progress | None = None
        self._total = self._done = self._resumed = self._failed = self._running = 0
        self._weight, self._streams, self._is_counted = 0.0, 0, False
        self._waiting = ""
        # Time without a worker, as in a queue, says nothing of the run's speed.
        self._without_workers, self._status_seen = 0.0, self._start

    def __call__(self, event: Event) -> None:
        match event:
            case ChunkStarted():
                self._running += event.units
            case ChunkEnded():
                self._running -= event.units
            case UnitsDone():
                self._done += event.units
                self._resumed += event.units * event.resumed
                self._weight += event.weight
            case UnitFailed():
                self._failed += 1
            case WorkFound():
                self._total += event.units
                self._streams, self._is_counted = self._streams + event.streams, True
            case StageStarted():
                self._stage = replace(event, unit_at=None)
            case WorkerStatus():
                now = time.monotonic()
                self._waiting = event.queue["note"] if event.queue else ""
                self._without_workers += 0 if event.slots else now - self._status_seen
                self._status_seen = now
            case RunEnded():
                self._final = replace(self.progress(), state=event.state, running=0, waiting="")

    def progress(self) -> Progress:
        if self._final:
            return self._final
        seconds, left = time.monotonic() - self._start, None
        working = max(seconds - self._without_workers, 1e-9)
        is_known = self._is_counted and not self._streams
        if is_known and self._weight:
            # By cost, not by count: the most expensive units run first.
            remaining = self._total - self._resumed - self._failed - self._weight
            left = max(0.0, remaining * working / self._weight)
        return Progress(
            name=self._stage.name,
            unit=self._stage.unit,
            total=self._total if is_known else None,
            done=self._done,
            resumed=self._resumed,
            failed=self._failed,
            running=self._running,
            seconds=seconds,
            rate=(self._done - self._resumed) / working,
            seconds_left=left,
            waiting=self._waiting,
        )
