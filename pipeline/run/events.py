"""The run loop's one stream of events, and the counts that follow from it. Displays only listen."""

import time
from dataclasses import dataclass, replace

from shoal.pipeline.errors import Failure


@dataclass(frozen=True)
class WorkFound:
    """More units are known of. `open_ended` says that a stream may bring yet more."""

    units: int
    open_ended: bool = False


@dataclass(frozen=True)
class StageStarted:
    name: str
    unit: str


@dataclass(frozen=True)
class ChunkStarted:
    units: int


@dataclass(frozen=True)
class ChunkEnded:
    """A chunk has come back, whatever became of its units."""

    units: int
    worker: str = ""
    started: float = 0.0
    seconds: float = 0.0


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


Event = (
    WorkFound
    | StageStarted
    | ChunkStarted
    | ChunkEnded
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


class Tally:
    """Adds events up."""

    def __init__(self, name: str) -> None:
        self._stage = StageStarted(name, "item")
        self._start = time.monotonic()
        self._final: Progress | None = None
        self._total = self._done = self._resumed = self._failed = self._running = 0
        self._weight, self._open_ended = 0.0, True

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
                self._open_ended = event.open_ended
            case StageStarted():
                self._stage = event
            case RunEnded():
                self._final = replace(self.progress(), state=event.state, running=0)

    def progress(self) -> Progress:
        if self._final:
            return self._final
        seconds, left = time.monotonic() - self._start, None
        if not self._open_ended and self._weight:
            # By cost, not by count: the dearest units run first.
            remaining = self._total - self._resumed - self._failed - self._weight
            left = max(0.0, remaining * seconds / self._weight)
        return Progress(
            name=self._stage.name,
            unit=self._stage.unit,
            total=None if self._open_ended else self._total,
            done=self._done,
            resumed=self._resumed,
            failed=self._failed,
            running=self._running,
            seconds=seconds,
            rate=(self._done - self._resumed) / max(seconds, 1e-9),
            seconds_left=left,
        )
