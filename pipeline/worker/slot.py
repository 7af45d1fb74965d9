"""A chunk for as long as it holds a thread: which unit it is in, and what that is doing."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from shoal.pipeline.isolation.output_tail import OutputTail
from shoal.pipeline.isolation.protocol import (
    BETWEEN_ITEMS,
    CURRENT,
    LOADING,
    STARTED,
    ProgressMarker,
)
from shoal.pipeline.isolation.supervisor import Child
from shoal.pipeline.isolation.thread_output import overheard
from shoal.pipeline.worker.inspection import Inspection, format_stacks, stack_of_thread
from shoal.pipeline.worker.parts import ChunkRequest


class Attempt(NamedTuple):
    """One run of a unit, or one spell of LOADING or BETWEEN_ITEMS."""

    position: int
    started: float

    @property
    def age(self) -> float:
        return max(0.0, time.monotonic() - self.started)


def new_marker(current: int = LOADING) -> ProgressMarker:
    return [current, time.monotonic(), 0.0, 0.0]


class Slot:
    """Make it on the chunk's thread. Any other may look at it."""

    def __init__(self, request: ChunkRequest) -> None:
        self.stage, self._positions = request.stage, request.positions
        self.marker = new_marker()
        self._loading_since = self.marker[STARTED]
        self._thread = threading.get_ident()
        self._child: Child | None = None
        self._printed_here = OutputTail()
        self._stack: tuple[Attempt, str] | None = None

    @contextmanager
    def following(self, marker: ProgressMarker, child: Child | None) -> Iterator[None]:
        """Follow the marker of a child that is about to run the chunk, or of this thread."""
        self._loading_since = marker[STARTED] = time.monotonic()
        marker[CURRENT] = LOADING
        self.marker, self._child = marker, child
        try:
            with nullcontext() if child else overheard(self._hear):
                yield
        finally:
            self.marker, self._child = new_marker(BETWEEN_ITEMS), None

    def _hear(self, text: str) -> None:
        self._printed_here.add(self.marker[STARTED], text)

    def attempt(self) -> Attempt:
        marker = self.marker
        offset, started = int(marker[CURRENT]), marker[STARTED]
        if 0 <= offset < len(self._positions):
            return Attempt(int(self._positions[offset]), started)
        return Attempt(LOADING if started == self._loading_since else BETWEEN_ITEMS, started)

    def read_stack(self) -> None:
        """This reads files, and so may block."""
        attempt, child = self.attempt(), self._child
        stack = format_stacks(child.stacks()) if child else stack_of_thread(self._thread)
        if self.attempt() == attempt:
            self._stack = attempt, stack

    def inspection(self) -> Inspection | None:
        """Return None until a stack has been read of the attempt that is running."""
        attempt, child, read = self.attempt(), self._child, self._stack
        if read is None or read[0] != attempt:
            return None
        output = (child.output_of if child else self._printed_here.of)(attempt.started)
        return Inspection(self.stage, attempt.position, attempt.age, read[1], output)
