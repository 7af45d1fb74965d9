"""Chunks that are to run again, each at its time."""

import heapq
import itertools
import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

# A chunk that was lost this often runs with nothing beside it, so that the blame is its own.
_LOSSES_BEFORE_ALONE = 2


class Chunk(NamedTuple):
    positions: Sequence[int]
    #: How often Dask has given up on these units because their workers died.
    losses: int = 0
    input_bytes: int = 0
    #: Seconds that it is known to need, because a walltime has cut it off before.
    needs: float = 0.0

    @property
    def runs_alone(self) -> bool:
        return self.losses >= _LOSSES_BEFORE_ALONE


class Retries:
    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Chunk]] = []
        self._numbers = itertools.count()

    def __len__(self) -> int:
        return len(self._heap)

    def __iter__(self) -> Iterator[Chunk]:
        return (chunk for _, _, chunk in self._heap)

    def add(self, chunk: Chunk, delay: float = 0) -> None:
        heapq.heappush(self._heap, (time.monotonic() + delay, next(self._numbers), chunk))

    def seconds_to_next(self) -> float:
        return self._heap[0][0] - time.monotonic() if self._heap else math.inf

    def due(self) -> Chunk | None:
        return self._heap[0][2] if self.seconds_to_next() <= 0 else None

    def pop(self) -> Chunk:
        return heapq.heappop(self._heap)[2]
