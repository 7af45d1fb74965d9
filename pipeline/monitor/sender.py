"""Sending a run's snapshots to its outlets, about twice a second."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from shoal.pipeline.monitor import events
from shoal.pipeline.monitor.failures import FailureLog
from shoal.pipeline.monitor.recorder import Recorder, Snapshot
from shoal.pipeline.worker.inspection import stack_of_thread

Outlet = Callable[[Snapshot, FailureLog], None]

_HELD_UP_SECONDS = 1.0


class Sender:
    """A listener in front of a recorder. No fault in watching a night's run may end it."""

    def __init__(self, recorder: Recorder, outlets: list[Outlet]) -> None:
        self._recorder, self._outlets = recorder, outlets
        self._due, self._last_tick, self._has_complained = 0.0, 0.0, False
        self._turn, self._ended = threading.Lock(), threading.Event()

    def __call__(self, event: events.Event) -> None:
        with self._guarded():
            self._recorder(event)
        if isinstance(event, events.RunEnded):
            self._ended.set()
            self._send(is_on_loop=True, is_last=True)
        elif isinstance(event, events.Tick) and self._outlets:
            is_first, self._last_tick = not self._last_tick, time.monotonic()
            if self._last_tick >= self._due:
                self._send(is_on_loop=True)
            if is_first:
                loop = threading.current_thread()
                threading.Thread(target=self._stand_in, args=(loop,), daemon=True).start()

    def _stand_in(self, loop: threading.Thread) -> None:
        """Go on sending while the user's code holds up the run loop, and show where."""
        while not self._ended.wait(_HELD_UP_SECONDS) and loop.is_alive():
            with self._guarded():
                seconds = time.monotonic() - self._last_tick
                if seconds > _HELD_UP_SECONDS and (stack := stack_of_thread(loop.ident or 0)):
                    self._recorder.hear_of_delay(seconds, stack)
            if time.monotonic() > self._due + _HELD_UP_SECONDS:
                self._send(is_on_loop=False)

    def _send(self, *, is_on_loop: bool, is_last: bool = False) -> None:
        began = time.thread_time()
        with self._turn, self._guarded():
            outlets, self._outlets = self._outlets, [] if is_last else self._outlets
            snapshot = self._recorder.snapshot(is_on_loop=is_on_loop) if outlets else {}
            for outlet in outlets:
                with self._guarded():
                    outlet(snapshot, self._recorder.failures)
        # With hundreds of workers a snapshot takes longer, and is then made less often.
        self._due = time.monotonic() + min(max(0.5, 200 * (time.thread_time() - began)), 5)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._outlets and not self._has_complained:
                print(f"The run goes on, but cannot be shown in full: {error!r}", file=sys.stderr)
            self._has_complained = True
