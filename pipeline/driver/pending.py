"""The units that are waiting to run, and the chunks that are to run again."""

import heapq
import itertools
import math
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shoal.pipeline.plan.stored_units import as_range

# A chunk that was lost this often runs with nothing beside it, so that the blame is its own.
_LOSSES_BEFORE_ALONE = 2
_JOINED_UNITS = 256


class Chunk(NamedTuple):
    positions: Sequence[int]
    #: How often Dask has given up on these units because their workers died.
    losses: int = 0
    input_bytes: int = 0
    #: Seconds that it is known to need, because a walltime has cut it off before.
    needs: float = 0.0
    #: Whether each record's result is to be checked, since a whole partition has failed.
    checks_results: bool = False
    #: How many of the workers' threads it stands for while it runs.
    slots: int = 1
    #: What each unit is given in a larger job, since it has run out of memory.
    memory: int = 0
    #: The worker whose job was told to end while it ran these units.
    after: str = ""
    #: How many of its jobs in a row have been ended for no known reason.
    unexplained: int = 0

    @property
    def runs_alone(self) -> bool:
        return self.losses >= _LOSSES_BEFORE_ALONE


class Retries:
    """Those that wait for a larger job are kept apart, so that they hold up no others."""

    def __init__(self) -> None:
        self._heaps: dict[int, list[tuple[float, int, Chunk]]] = {}
        self._numbers = itertools.count()

    def __bool__(self) -> bool:
        return bool(self._heaps)

    def __iter__(self) -> Iterator[Chunk]:
        return (chunk for heap in self._heaps.values() for _, _, chunk in heap)

    def add(self, chunk: Chunk, delay: float = 0) -> None:
        entry = time.monotonic() + delay, next(self._numbers), chunk
        heapq.heappush(self._heaps.setdefault(chunk.memory, []), entry)

    def seconds_to_next(self) -> float:
        return min((x[0][0] for x in self._heaps.values()), default=math.inf) - time.monotonic()

    def due(self) -> list[Chunk]:
        """Return the first of each size of memory."""
        return [heap[0][2] for heap in self._heaps.values() if heap[0][0] <= time.monotonic()]

    def take(self, chunk: Chunk) -> Chunk:
        """Remove one that is due."""
        heapq.heappop(heap := self._heaps[chunk.memory])
        if not heap:
            del self._heaps[chunk.memory]
        return chunk


class PendingUnits:
    """Runs of positions. Without costs they are ranges, so ten million items take no room."""

    def __init__(self, *, joins_runs: bool = False) -> None:
        #: Whether a chunk may be made of several runs, as when units arrive a few at a time.
        self._joins_runs = joins_runs
        self._runs: deque[tuple[Sequence[int], int]] = deque()  # Each with how many are taken.
        self._costs: dict[int, float] = {}
        self._priced = 0
        self._total_price = 0.0
        self.count = 0
        self.cost = 0.0

    @property
    def mean_cost(self) -> float:
        return self._total_price / self._priced if self._priced else 1.0

    def cost_of(self, positions: Sequence[int]) -> float:
        return sum(map(self._costs.__getitem__, positions)) if self._priced else len(positions)

    def price(self, positions: Sequence[int], costs: Sequence[float] | None) -> None:
        if costs:
            # Even a free item takes some time, so a chunk cannot hold any number of them.
            least = sum(costs) / len(costs) / 1000 or self.mean_cost / 1000
            self._costs.update(zip(positions, (cost + least for cost in costs), strict=True))
            self._priced += len(costs)
            self._total_price += self.cost_of(positions)

    def admit(self, positions: Sequence[int], costs: Sequence[float] | None) -> None:
        """Add new positions behind the others, most expensive first."""
        if costs:
            self.price(positions, costs)
            positions = sorted(positions, key=self._costs.__getitem__, reverse=True)
        if not positions:
            return
        last, taken = self._runs[-1] if self._runs else (None, 0)
        if (
            isinstance(last, range)
            and isinstance(positions, range)
            and last.stop == positions.start
        ):
            self._runs[-1] = range(last.start, positions.stop), taken
        else:
            self._runs.append((positions, 0))
        self._account(positions, 1)

    def hand_back(self, positions: Sequence[int]) -> None:
        """Put positions that were taken, but not run, in front."""
        self._runs.appendleft((positions, 0))
        self._account(positions, 1)

    def take(self, most_units: int, most_cost: float, *, aligned: bool = False) -> Sequence[int]:
        """Take at least one position, and as many more as fit.

        `aligned` ends them where a large subtree of a reduction ends, so that few are left over.
        """
        taken = self._take_run(most_units, most_cost, aligned and not self._joins_runs)
        while self._joins_runs and self._runs and len(taken) < min(most_units, _JOINED_UNITS):
            if (left := most_cost - self.cost_of(taken)) < self.mean_cost:
                break
            taken = as_range(
                sorted([*taken, *self._take_run(most_units - len(taken), left, False)])
            )
        return taken

    def earliest(self) -> float:
        firsts = (min(run[taken:]) if self._priced else run[taken] for run, taken in self._runs)
        return min(firsts, default=math.inf)

    def _take_run(self, most_units: int, most_cost: float, aligned: bool) -> Sequence[int]:
        run, start = self._runs.popleft()
        stop = min(len(run), start + most_units)
        if self._priced:
            for end in range(start, stop):
                most_cost -= self._costs[run[end]]
                if most_cost < 0:
                    stop = max(end, start + 1)
                    break
        else:
            stop = min(stop, start + max(1, int(min(most_cost, most_units))))
        if aligned and isinstance(run, range) and stop < len(run):
            stop -= run[stop] % (1 << max((stop - start).bit_length() - 2, 0))
        if stop < len(run):
            self._runs.appendleft((run, stop))
        self._account(run[start:stop], -1)
        return run[start:stop]

    def put_earliest_first(self) -> None:
        """Give up on cost order, because a reader is waiting for the earliest position."""
        runs = [run[taken:] for run, taken in self._runs]
        if self._priced and runs:
            runs = [sorted(position for run in runs for position in run)]
        self._runs = deque((run, 0) for run in sorted(runs, key=lambda run: run[0]))

    def forget(self, positions: Sequence[int]) -> None:
        if self._priced:
            for position in positions:
                self._costs.pop(position, None)

    def _account(self, positions: Sequence[int], sign: int) -> None:
        self.count += sign * len(positions)
        self.cost += sign * self.cost_of(positions)
