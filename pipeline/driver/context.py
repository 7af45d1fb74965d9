"""What all the stages of one run share."""

import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, field
from typing import Any

from shoal.pipeline.checkpoint.index import Checkpoint
from shoal.pipeline.driver.backends.base import Backend, Inbox
from shoal.pipeline.driver.caller_thread import CallerThreadQueue
from shoal.pipeline.driver.options import Options
from shoal.pipeline.environment.driver import DriverEnvironment
from shoal.pipeline.errors import Failure
from shoal.pipeline.isolation import output
from shoal.pipeline.isolation.protocol import CapturedOutput
from shoal.pipeline.monitor.events import Event, Notice, Tick, UnitFailed

TICK_SECONDS = 0.1
#: How long a stopping run waits for running tasks to return what they have finished.
WIND_DOWN_SECONDS = 2.0


@dataclass
class RunContext:
    id: str
    options: Options
    backend: Backend
    checkpoint: Checkpoint | None
    #: Everything that the loop waits for arrives here. None only wakes it.
    inbox: Inbox
    caller_queue: CallerThreadQueue
    listeners: list[Callable[[Event], None]]
    failures: list[Failure] = field(default_factory=list)
    cancelled: bool = False
    caller: int = field(default_factory=threading.get_ident)
    started: float = field(default_factory=lambda: time.time() - 0.01)  # Files' clocks are coarse.
    #: Is set once the first stage has its function and inputs, which the caller may then change.
    has_inputs: threading.Event = field(default_factory=threading.Event)
    _warned: dict[Any, Any] = field(default_factory=dict)

    def emit(self, event: Event) -> None:
        for listener in self.listeners:
            listener(event)

    def refresh(self, slots_wanted: Callable[[], int] = int) -> None:
        """Look again at the workers, if it is time to."""
        if status := self.backend.refresh(slots_wanted):
            self.emit(status)

    def environment(self) -> DriverEnvironment:
        """Take the driver's state, on a thread that has the caller's settings."""
        return DriverEnvironment.capture(same_machine=not self.backend.elsewhere)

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
            elif isinstance(arrival, Notice):
                self.emit(arrival)
        self.emit(Tick())
        return [x for x in arrivals if x is not None and not isinstance(x, CapturedOutput | Notice)]

    def call_on_callers_thread(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Have the caller's thread make a call, and wait for it."""
        future: Future[Any] = self.caller_queue.submit(function, *arguments)
        future.add_done_callback(self.wake)
        while not future.done():
            self.wait()
            self.refresh()
            self.raise_if_cancelled()
        return future.result()

    def raise_if_cancelled(self) -> None:
        if self.cancelled:
            raise CancelledError("The run was cancelled.")

    def record(self, failure: Failure) -> None:
        self.failures.append(failure)
        self.emit(UnitFailed(failure))

    @property
    def has_too_many_failures(self) -> bool:
        return len(self.failures) > self.options.tolerated_failures

    def why_stopped(self) -> str:
        """Return the words that lead the error of a run that has too many failures."""
        limit = self.options.max_failures
        return "" if limit is None else f"Stopped after more than max_failures={limit} failures. "
