"""Results on their way from the run loop to whoever iterates over the run."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from shoal.pipeline.plan.results import Piece

_BYTES_PER_VALUE = 64  # A small value takes more room as an object than as a pickle.
_LEAST_LEAD = 1024
# A loop over a run starts just after the run does, and must not find it far ahead already.
_READER_EXPECTED_SECONDS = 1.0


def lead_over(read: int) -> int:
    """Return how far into a generator, which may never end, work may be once so many are read."""
    return read + max(_LEAST_LEAD, 4 * read)


class ResultBuffer:
    """Holds results until they are read, and tells the loop when to wait for the reader."""

    def __init__(self, limit: int, wake_loop: Callable[[], None]) -> None:
        self._limit, self._wake_loop = limit, wake_loop
        self._changed = threading.Condition()
        self._unread: dict[int, Piece] = {}  # By first position, in order of arrival.
        self._current: deque[tuple[int, Any]] = deque()
        self._read: list[Piece] | None = []
        self._held_bytes = self._read_bytes = self._read_units = 0
        self._order: bool | None = None
        self._closed = False
        self._reader_due = time.monotonic() + _READER_EXPECTED_SECONDS
        #: "nobody" so far, a "reader" that iterates, or a "collector" that wants everything.
        self.consumer = "nobody"
        #: The reader is waiting for a result that has not arrived.
        self.starved = False
        #: The dimension along which the stage's batches were cut.
        self.dim: Any = None

    def put(self, piece: Piece) -> None:
        positions, values, nbytes = piece
        nbytes += _BYTES_PER_VALUE * len(values)
        if isinstance(positions, range):
            pieces = [Piece(positions, values, nbytes)]
        else:
            pairs = zip(positions, values, strict=True)
            pieces = [Piece(range(n, n + 1), [value], nbytes // len(values)) for n, value in pairs]
        with self._changed:
            for part in pieces:
                self._unread[part.positions[0]] = part
                self._held_bytes += part.nbytes
            self.starved = False
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    @property
    def is_unattended(self) -> bool:
        return self.consumer == "nobody" and time.monotonic() >= self._reader_due

    def room(self, started: int, endless: bool) -> float:
        """Return how many more units may start, given how many have.

        A generator may never end, so it is only drawn a little ahead of a reader, and is paused
        when the buffer fills with no reader at all.
        """
        if self.consumer == "collector" or (self.is_unattended and not endless):
            return float("inf")
        if self._held_bytes > self._limit:
            return 0
        if endless and not self.is_unattended:
            return lead_over(self._read_units) - started
        return float("inf")

    def serve(self, consumer: str) -> None:
        self.consumer = consumer
        self._wake_loop()

    def read(self, in_order: bool) -> Iterator[tuple[int, Any]]:
        """Yield (position, value) until the buffer closes. A second call goes on from the first."""
        if self._order not in (None, in_order):
            raise RuntimeError("A run can be read in order or as it completes, but not both ways.")
        self._order = in_order
        while True:
            while self._current:
                yield self._current.popleft()
            if not (piece := self._next(in_order)):
                return
            self._current.extend(zip(piece.positions, piece.values, strict=True))
            del piece

    def drain(self) -> Iterator[Piece]:
        """Yield the pieces as they come, until the buffer closes."""
        self._read, self.consumer = None, "collector"
        return iter(partial(self._next, in_order=False), None)

    def everything(self) -> list[Piece]:
        if self._read is None:
            raise RuntimeError(
                "This run's results were released as you iterated over them, to bound memory. "
                "Keep them as they come, or call result() in place of iterating."
            )
        return [*self._read, *self._unread.values()]

    def _next(self, in_order: bool) -> Piece | None:
        with self._changed:
            while True:
                first = self._read_units if in_order else next(iter(self._unread), -1)
                if piece := self._unread.pop(first, None):
                    break
                if self._closed:
                    return None
                self.starved = True
                self._wake_loop()
                self._changed.wait()
            self._held_bytes -= piece.nbytes
            self._read_units += len(piece.values)
            self._read_bytes += piece.nbytes
            if self._read is not None and self._read_bytes <= self._limit:
                self._read.append(piece)
            else:
                self._read = None
        self._wake_loop()
        return piece
