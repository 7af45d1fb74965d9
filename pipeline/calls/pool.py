"""A run that takes calls as they come, and hands each result to whoever asked for it."""

import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, CancelledError
from typing import Any

from shoal.pipeline.calls.initializer import Initializer
from shoal.pipeline.calls.queue import CallQueue
from shoal.pipeline.calls.request import Calls
from shoal.pipeline.driver.options import Options
from shoal.pipeline.driver.run import Run
from shoal.pipeline.errors import ItemError
from shoal.pipeline.plan.results import Piece
from shoal.pipeline.steps import step_node


class CallPool:
    """`make_call` is the stage's function. Results are handed over on a thread of the pool's."""

    def __init__(
        self,
        make_call: Callable[..., Any],
        name: str,
        options: Options,
        initializer: Initializer | None,
        least_shared_bytes: float,
    ) -> None:
        self.queue = CallQueue(least_shared_bytes, has_keys=options.checkpoint is not None)
        node = step_node(make_call, [self.queue], {"name": name, "setup": initializer})
        self._lock = threading.RLock()
        #: What has ended the run, if that came before `close`.
        self.error: BaseException | None = None
        self.run = Run(node, options)
        self._collector = threading.Thread(target=self._collect, daemon=True)
        _open.add(self)
        self._collector.start()

    def add(self, calls: Calls) -> None:
        with self._lock:
            if self.error is None:
                self.queue.add(calls)
                return
        calls.fail(self.error)

    def join(self) -> None:
        """Wait until the run has ended, and every result has been handed over."""
        if threading.current_thread() is not self._collector:
            with self.run._ending_on_interrupt():
                self._collector.join()

    def _collect(self) -> None:
        try:
            for piece in self.run._pieces():
                self._hand_over(piece)
                del piece  # It may be the last for a long time.
        except BaseException as error:
            self._break(error)
        _open.discard(self)

    def _hand_over(self, piece: Piece) -> None:
        positions, owners, start = piece.positions, self.queue.owners, 0
        while start < len(positions):
            calls = owners[positions[start]]
            offset = positions[start] - calls.first
            stop = min(len(positions), start + calls.drawn - offset)
            for position in positions[start:stop]:
                del owners[position]
            calls.finish(offset, piece.values[start:stop])
            start = stop

    def _break(self, error: BaseException) -> None:
        for failure in error.failures if isinstance(error, ItemError) else ():
            if self.run.failures and failure.index in self.queue.owners:  # One too many.
                self._hand_over(Piece([failure.index], [failure], 0))
        if isinstance(error, ItemError | CancelledError):  # It is not about these calls.
            error, cause = BrokenExecutor(f"No more calls can be made. {error}"), error
            error.__cause__ = cause
        with self._lock:
            self.error = error
        for calls in dict.fromkeys([*self.queue.owners.values(), *self.queue.waiting()]):
            calls.fail(error)


def _finish_all() -> None:
    """As with the standard pools, a script's calls are made before it ends, but for a Ctrl-C."""
    for pool in _open.copy():
        pool.queue.close()
        if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            pool.join()


_open: set[CallPool] = set()
# The standard pools' own hook. `atexit` comes too late to start threads, or not at all.
threading._register_atexit(_finish_all)  # type: ignore[attr-defined]
os.register_at_fork(after_in_child=_open.clear)
