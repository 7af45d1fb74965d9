"""The seconds that a chunk spends in each step of a fused stage."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, compress, repeat
from time import perf_counter
from typing import Any, TypeVar

T = TypeVar("T")

# Items that take less than this on average are sampled, since the clock would slow them down.
_QUICK_SECONDS = 20e-6
# The items in a timed run: the first, and any other.
_FIRST_TIMED, _LEAST_TIMED, _MOST_TIMED = 32, 8, 1024
# An untimed run is meant to end within both of these.
_UNTIMED_SECONDS, _MOST_UNTIMED = 0.004, 8192
_SECONDS_PER_SAMPLE = _UNTIMED_SECONDS / _LEAST_TIMED


class StepTimer:
    """Items, or records, come in runs. A timed run of quick ones also stands for the next run.

    That is scaled by count, so a slow item in an untimed run is charged to no step. No function is
    wrapped, since a traceback would then depend on whether its item was timed.
    """

    def __init__(self, steps: int) -> None:
        #: Whether the running item is timed.
        self.is_on = False
        self._outside = self._step = steps
        #: Complete once this is closed, and empty for a stage of one step.
        self.seconds = [0.0] * steps if steps > 1 else []
        #: Those of the latest timed run, and last the seconds outside any step.
        self._laps = [0.0] * (steps + 1)
        self._since = self._run_began = 0.0
        self._run: Iterator[bool] = iter(())
        self._count = self._sampled = self._seen = 0
        self._beats = chain.from_iterable(iter(self._next_run, None)) if steps > 1 else None
        #: Lists of steps, each with its content for untimed and for timed runs.
        self._followed: list[tuple[list[Any], list[Any], list[Any]]] = []

    def counting(self, items: Iterable[T]) -> Iterable[T]:
        """Turn timing on and off as these are drawn, with no Python code for each."""
        return compress(items, self._beats) if self._beats else items

    def following(self, steps: list[tuple[Any, ...]], *flags: Any) -> list[tuple[Any, ...]]:
        """Return a list of `(number, fn, *flags)` that has clock readings between them if timed."""
        if not self._beats:
            return steps
        ticks = [(n, partial(self.enter, n), *flags) for n in range(len(steps) + 1)]
        timed = [*chain.from_iterable(zip(ticks, steps, strict=False)), ticks[-1]]
        self._followed.append((current := list(timed if self.is_on else steps), steps, timed))
        return current

    def enter(self, step: int, value: Any = None) -> Any:
        """Charge the time from now on to this step. Call it only while `is_on`."""
        now = perf_counter()
        self._laps[self._step] += now - self._since
        self._step, self._since = step, now
        return value

    def leave(self) -> None:
        if self.is_on:
            self.enter(self._outside)

    def drawing(self, results: Iterable[T]) -> Iterable[T]:
        """Charge the last step for drawing these, and not for what is done with each."""
        return self._drawn(results) if self.is_on else results

    def _drawn(self, results: Iterable[T]) -> Iterator[T]:
        self.enter(self._outside - 1)
        for result in results:
            self.leave()
            yield result
            self.enter(self._outside - 1)
        self.leave()

    def pause(self) -> None:
        """Leave the step, and cut an untimed run short, as its items may have become slow."""
        self.leave()
        if not self.is_on:
            self._count -= sum(self._run)

    def close(self) -> None:
        self.pause()
        self._settle()
        self._beats, self._followed = None, []  # Cycles would keep the functions' inputs.

    def _next_run(self) -> Iterator[bool]:
        self.leave()
        elapsed, spent = self._settle(), sum(self._laps[:-1])
        self._seen += self._count
        if self.is_on and spent < self._count * _QUICK_SECONDS:
            fitting = int(self._count * _UNTIMED_SECONDS / (spent or 1e-9))
            self.is_on, self._sampled = False, self._count
            self._count = min(fitting, 4 * self._seen, _MOST_UNTIMED)
        else:
            # A long untimed run may hide slow items, or may only have waited for the GIL.
            earned = spent / _QUICK_SECONDS if self.is_on else elapsed / _SECONDS_PER_SAMPLE
            wanted = min(max(int(earned), _LEAST_TIMED), _MOST_TIMED)
            self.is_on, self._count = True, wanted if self._seen else _FIRST_TIMED
            self._laps = [0.0] * len(self._laps)
        for current, untimed, timed in self._followed:
            current[:] = timed if self.is_on else untimed
        self._run, self._run_began = repeat(True, self._count), perf_counter()
        return self._run

    def _settle(self) -> float:
        """Add the run that has ended to the totals, and return how long it took."""
        elapsed, laps = perf_counter() - self._run_began, self._laps[:-1]
        if spent := sum(laps):
            scale = 1 if self.is_on else min(self._count / self._sampled, elapsed / spent)
            self.seconds = [x + lap * scale for x, lap in zip(self.seconds, laps, strict=True)]
        return elapsed
