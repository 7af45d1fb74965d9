"""A run's history in a fixed number of steps, which double in length as it goes on."""

from collections import Counter
from typing import Any

STEPS = 120
#: With more threads than this, the timeline has a lane for each worker instead.
_MOST_THREAD_LANES = 32
_MOST_LANES = 256
_GONE = "earlier workers"


class Timeline:
    """Times are seconds since the run's start."""

    def __init__(self) -> None:
        self.step = 0.01
        self.units = [0.0] * STEPS
        #: Seconds of work in each step, by worker and thread.
        self._lanes: dict[tuple[str, int], list[float]] = {}
        self._by_thread = True

    def add(self, worker: str, thread: int, start: float, end: float, units: int) -> None:
        self._make_room(end)
        lane = self._lane(worker, thread)
        start = min(max(start, 0.0), end - 1e-9)
        for step, share in self._shares(start, end):
            lane[step] += share
            self.units[step] += units * share / (end - start)

    def busy_between(self, start: float, end: float) -> float:
        """Return the seconds of finished work in a period, over all workers."""
        self._make_room(end)
        shares = self._shares(max(start, 0.0), end)
        return sum(x[n] * share / self.step for x in self._lanes.values() for n, share in shares)

    def view(
        self, now: float, workers: dict[str, dict[str, Any]], running: list[tuple[str, float]]
    ) -> dict[str, Any]:
        """Return a digit for each lane and step: from 0, idle, to 9, busy throughout.

        `running` holds the worker and the age of each unit that has not ended yet.
        """
        self._make_room(now)
        count = int(now / self.step) + 1
        lanes = {key: busy[:count] for key, busy in self._lanes.items()}
        spare = Counter[str]()
        for worker, age in sorted(running, key=lambda unit: -unit[1]):
            shares = self._shares(max(now - age, 0.0), now)
            # Its thread is not known, but is the one that has done least meanwhile.
            own = [key for key in lanes if key[0] == worker]
            key = min(own, key=lambda k: sum(lanes[k][n] for n, _ in shares), default=None)
            if key is None or (self._by_thread and len(own) < workers[worker]["slots"]):
                is_taken = key is None or sum(lanes[key][n] for n, _ in shares) > self.step
                spare[worker] -= is_taken
                key = (worker, spare[worker] * self._by_thread) if is_taken else key
            for step, share in shares:
                lanes.setdefault(key, [0.0] * count)[step] += share  # type: ignore[arg-type]
        shown, numbers = [], Counter[str]()
        for (worker, _), busy in sorted(lanes.items(), key=lambda lane: lane[0][0]):
            known = workers.get(worker, {})
            numbers[worker] += 1
            name = known.get("name", worker) if worker else "worker"
            name = f"worker {name}" if name.isdigit() else name
            slots = 1 if self._by_thread else known.get("slots", 0)
            full = slots * self.step or max(*busy, 1e-9)
            digits = "".join(str(min(9, -int(-9 * seconds // full))) for seconds in busy)
            place = f"{', slot' if worker else ''} {numbers[worker]}" if self._by_thread else ""
            shown.append({"name": name + place, "busy": digits})
        rates = [round(units / self.step, 3) for units in self.units[:count]]
        return {"step": self.step, "rates": rates, "lanes": shown}

    def _shares(self, start: float, end: float) -> list[tuple[int, float]]:
        step = self.step
        steps = range(max(0, int(start / step)), min(int(end / step) + 1, STEPS))
        return [(n, max(0.0, min(end, (n + 1) * step) - max(start, n * step))) for n in steps]

    def _make_room(self, end: float) -> None:
        while end >= STEPS * self.step:
            self.step *= 2
            for series in (self.units, *self._lanes.values()):
                series[:] = [*map(float.__add__, series[::2], series[1::2]), *[0.0] * (STEPS // 2)]

    def _lane(self, worker: str, thread: int) -> list[float]:
        key = worker, thread * self._by_thread
        if key not in self._lanes:
            if self._by_thread and len(self._lanes) == _MOST_THREAD_LANES:
                self._by_thread = False
                for old in list(self._lanes):
                    self._merge(old, (old[0], 0))
                return self._lane(worker, thread)
            if len(self._lanes) >= _MOST_LANES:
                self._merge(next(old for old in self._lanes if old[0] != _GONE), (_GONE, 0))
            self._lanes[key] = [0.0] * STEPS
        return self._lanes[key]

    def _merge(self, source: tuple[str, int], target: tuple[str, int]) -> None:
        busy = self._lanes.pop(source)
        before = self._lanes.get(target, [0.0] * STEPS)
        self._lanes[target] = list(map(float.__add__, before, busy))
