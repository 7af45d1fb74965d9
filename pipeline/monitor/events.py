"""The run loop's one stream of events, and the counts that it adds up to. Displays only listen."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from shoal.pipeline.errors import Failure
from shoal.pipeline.worker.inspection import Inspection
from shoal.pipeline.worker.metrics import Iteration, UserMetrics
from shoal.pipeline.worker.parts import Outcome


class StageKey(NamedTuple):
    """What is shown as one stage. A later plan with the same key is another round of it."""

    name: str
    #: "map", "then", "group_by" and so on.
    kind: str
    #: Where its function is defined, since many have one name.
    line: tuple[str, int] = ("", 0)
    #: Tells apart those of one plan.
    occurrence: int = 0


class PlannedStage(NamedTuple):
    #: What the other events call it.
    number: int
    key: StageKey
    inputs: tuple[StageKey, ...] = ()
    #: Empty for a function of whole results.
    unit: str = "item"
    total: int | None = None
    #: Whether its units are among the run's, and not just moved or put together.
    is_counted: bool = True
    #: Whether the user did not ask for it, so that it is worth showing only if it is slow.
    is_minor: bool = False
    #: Whether its units come from earlier stages as they are made.
    streams: bool = False
    #: Whether it is known to return another job.
    goes_on: bool = False
    #: The names of the steps that were fused into it.
    steps: tuple[str, ...] = ()


@dataclass(frozen=True)
class StagesPlanned:
    """Each comes after its inputs."""

    stages: Sequence[PlannedStage]
    #: The `then` that returned them.
    returned_by: StageKey | None = None


@dataclass(frozen=True)
class StageStarted:
    stage: int
    #: Returns the unit at a position, while it is running or just back.
    unit_at: Callable[[int], Any] | None = None
    #: Guesses the number of units, until that is known.
    estimate: Callable[[], float | None] | None = None
    #: Returns the stack of a function that the driver runs.
    stack: Callable[[], str] | None = None


@dataclass(frozen=True)
class StageCounted:
    stage: int
    total: int | None
    #: Whether more units may be submitted at any time.
    may_grow: bool = False


@dataclass(frozen=True)
class WorkAdded:
    """There are units beyond a stage's own: records that have failed, or results to make again."""

    stage: int
    units: int


@dataclass(frozen=True)
class StageEnded:
    stage: int


@dataclass(frozen=True)
class ChunkStarted:
    stage: int
    positions: Sequence[int]
    #: How many of its stage's chunks can run at the same time.
    at_once: int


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

    stage: int
    units: int
    worker: str = ""
    thread: int = 0
    started: float = 0.0
    seconds: float = 0.0
    spans: Sequence[Span] = ()
    #: The bytes of its results, and of the items and results that crossed between processes.
    nbytes: int = 0
    moved: int = 0
    #: The seconds of each of a fused stage's steps.
    step_seconds: Sequence[float] = ()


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
    nbytes = sum(part.nbytes for part in outcome.parts)
    ran = outcome.worker, outcome.thread, started, outcome.seconds
    return ChunkEnded(stage, len(positions), *ran, spans, nbytes, moved, outcome.step_seconds)


@dataclass(frozen=True)
class WorkerStatus:
    """The workers as they are now, and their batch jobs if they have any."""

    #: Items that can run at once.
    slots: int
    workers: Sequence[dict[str, Any]] = ()
    queue: dict[str, Any] | None = None
    #: How many of the slots other work holds.
    taken: int = 0


@dataclass(frozen=True)
class UnitsInspected:
    inspections: Sequence[Inspection]


@dataclass(frozen=True)
class UnitsDone:
    """Units have their results, saved if there is a checkpoint."""

    stage: int
    units: int
    #: Their cost, in units of average cost.
    weight: float = 0.0
    resumed: bool = False
    #: Whether they had failed in an earlier stage, and were only passed on.
    skipped: bool = False
    #: What the driver itself spent on them.
    seconds: float = 0.0


@dataclass(frozen=True)
class UnitFailed:
    stage: int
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
    error: BaseException | None = None


Event = (
    StagesPlanned
    | StageStarted
    | StageCounted
    | WorkAdded
    | StageEnded
    | ChunkStarted
    | ChunkEnded
    | WorkerStatus
    | UnitsInspected
    | UserMetrics
    | Iteration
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
        None until every stage knows how many units it has.
    done : int
        Units with a result, `resumed` ones among them.
    resumed, failed, running : int
    seconds : float
        Since the start.
    rate : float
        Units computed a second.
    seconds_left : float or None
        None unless the pace of all that is left has been measured.
    waiting : str
        Why the run has too few workers, in the queue's words for batch jobs. Otherwise empty.
    job : str
        The name of the whole job.
    share : float or None
        How much of it is done, from 0 to 1. It never falls. None while there is no end in sight.
    place : str
        For a job of several stages, where it is: its iteration, or the stages that are running.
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
    job: str = ""
    share: float | None = None
    place: str = ""
