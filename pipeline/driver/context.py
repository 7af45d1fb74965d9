"""What all the stages of one run share."""

import math
import queue
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from shoal.cluster.groups import Wants
from shoal.pipeline.checkpoint.staleness import Versions
from shoal.pipeline.driver.backends.base import Backend, Inbox
from shoal.pipeline.driver.caller_thread import CallerThreadQueue
from shoal.pipeline.driver.options import CallRules, Options
from shoal.pipeline.driver.pending import Chunk
from shoal.pipeline.driver.slots import Slots
from shoal.pipeline.driver.stores import RunStores
from shoal.pipeline.environment.driver import DriverEnvironment
from shoal.pipeline.errors import Failure
from shoal.pipeline.isolation import output
from shoal.pipeline.isolation.protocol import CapturedOutput
from shoal.pipeline.monitor.events import (
    Event,
    Notice,
    PlannedStage,
    StageStarted,
    Tick,
    UnitFailed,
    UnitsInspected,
)

TICK_SECONDS = 0.1


class Running:
    """A node that has started, as the loop sees it."""

    #: Those that are further down a chain of stages go first.
    depth = 0
    planned: PlannedStage

    def started(self) -> StageStarted:
        """Return the event that says so, with the means to see what it is doing."""
        return StageStarted(self.planned.number)

    def advance(self) -> bool:
        """Let in what work there is room for. Return whether there is more to do at once."""
        return False

    def absorb(self, arrival: Any) -> None:
        """Take a chunk's future, or a message from a task."""

    def settle(self, *, now: bool) -> bool:
        """Save and hand on what has arrived, if it is time to. Return whether there was any."""
        return False

    def abandon(self) -> None:
        """Hear that the run is stopping."""

    def release(self) -> None:
        """Free what the workers hold for it."""

    def wants(self) -> list[Wants]:
        """Return how many items at once would be of use, for a cluster that scales."""
        return []

    @property
    def is_done(self) -> bool:
        raise NotImplementedError

    def finish(self) -> Any:
        """Return the node's whole result, or raise if it has none."""
        raise NotImplementedError

    def error(self, lead: str) -> BaseException:
        """Return the error that names this node's failures."""
        raise NotImplementedError


@dataclass
class RunContext:
    id: str
    options: Options
    backend: Backend
    stores: RunStores
    #: The checkpoint's, if there is one.
    versions: Versions | None
    #: Everything that the loop waits for arrives here. None only wakes it.
    inbox: Inbox
    caller_queue: CallerThreadQueue
    listeners: list[Callable[[Event], None]]
    #: The driver's state, as the user's code last left it.
    driver: DriverEnvironment
    in_flight: dict[Future[Any], tuple[Running, Chunk]] = field(default_factory=dict)
    #: Stages that had ended, and have results to make again.
    revived: list[Running] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    #: Where the last failure was, and an error that ends the run whatever its options.
    last_to_fail: Running | None = None
    fatal: BaseException | None = None
    cancelled: bool = False
    caller: int = field(default_factory=threading.get_ident)
    #: Is set once the first stage has its function and inputs, which the caller may then change.
    has_inputs: threading.Event = field(default_factory=threading.Event)
    _counted_failures: int = 0
    _warned: dict[Any, Any] = field(default_factory=dict)

    @cached_property
    def slots(self) -> Slots:
        rules, backend = self.options.calls or CallRules(), self.backend
        # On one machine a queue of chunks gains little, and their calls could not be cancelled.
        is_direct = rules.is_prompt and not backend.remote
        return Slots(backend, backend.workers if is_direct else rules.chunks_in_flight)

    def emit(self, event: Event) -> None:
        for listener in self.listeners:
            listener(event)

    def wake(self, _: object = None) -> None:
        self.inbox.put(None)

    def wait(self, seconds: float = TICK_SECONDS) -> list[Any]:
        """Return what has arrived, waiting so long for something. Items' output is shown here."""
        arrivals = []
        try:
            arrivals.append(self.inbox.get(timeout=max(seconds, 0)))
            arrivals += [self.inbox.get_nowait() for _ in range(self.inbox.qsize())]
        except queue.Empty:
            pass
        for arrival in arrivals:
            if isinstance(arrival, CapturedOutput):
                output.repeat(arrival, self._warned)
            elif isinstance(arrival, Notice | UnitsInspected):
                self.emit(arrival)
        self.emit(Tick())
        dealt_with = CapturedOutput | Notice | UnitsInspected | None
        return [x for x in arrivals if not isinstance(x, dealt_with)]

    def raise_if_cancelled(self) -> None:
        if self.cancelled:
            raise CancelledError("The run was cancelled.")

    def end_with(self, error: BaseException) -> None:
        self.fatal = self.fatal or error

    def record(
        self, failure: Failure, where: Running, stage: int, is_dropped: bool = False
    ) -> None:
        if not self.has_too_many_failures:
            self.last_to_fail = where
        if self.options.keeps_failures:
            self.failures.append(failure)
        self._counted_failures += self.options.tolerated_failures_of(is_dropped) < math.inf
        self.emit(UnitFailed(stage, failure))

    @property
    def has_too_many_failures(self) -> bool:
        return self._counted_failures > self.options.tolerated_failures

    @property
    def must_stop(self) -> bool:
        return bool(self.fatal) or self.has_too_many_failures

    def why_stopped(self) -> BaseException:
        if self.fatal or not self.last_to_fail:
            return self.fatal or CancelledError()
        limit = self.options.max_failures
        lead = "" if limit is None else f"Stopped after more than max_failures={limit} failures. "
        return self.last_to_fail.error(lead)


class Notices:
    """What one stage tells the user."""

    def __init__(self, run: RunContext) -> None:
        self._run = run
        self.said: set[str] = set()

    def say_once(self, about: str, text: str) -> None:
        if about not in self.said:
            self.said.add(about)
            self._run.emit(Notice(text))
