"""Sizing chunks during a run, by how long earlier ones took."""

import math

from shoal.pipeline.worker.parts import MOST_RESULT_BYTES, Part

_MOST_UNITS = 1 << 16
_GROWTH = 8
# A slot is worth asking for if it gets this much work. Dask's own scaling aims at the same.
_WORTH_A_SLOT_SECONDS = 5


class ChunkSizer:
    """Learns how long units take and how large they are, and so how many make a chunk."""

    def __init__(self) -> None:
        self._units = self._cost = self._seconds = self._bytes = 0.0
        #: How many units have been timed.
        self.timed = 0
        #: The seconds that all its units have taken.
        self.worked = 0.0
        #: The seconds that any chunk spends on checking the shared inputs.
        self.overhead = 0.0
        #: What a reduction's last chunk sent to the driver.
        self.subtree_bytes = 0

    def learn(
        self, parts: list[Part], units: int, cost: float, input_bytes: int, *, folds: bool
    ) -> None:
        """Take in a finished chunk. Earlier ones count half as much each time."""
        seconds, nbytes = sum(x.seconds for x in parts), sum(x.held_bytes for x in parts)
        self.overhead, self.subtree_bytes = parts[-1].overhead, nbytes * folds
        nbytes = input_bytes + (0 if folds else nbytes)
        self._units = self._units / 2 + units
        self._cost = self._cost / 2 + cost
        self._seconds = self._seconds / 2 + seconds
        self._bytes = self._bytes / 2 + nbytes
        self.timed += units
        self.worked += seconds

    def useful_slots(self, units: int, mean_cost: float) -> int:
        """Return how many slots so many units could use. Past work counts, as loops come round."""
        seconds = self.seconds_for(units * mean_cost)
        if seconds is None:
            return units
        return min(units, math.ceil((seconds + self.worked) / _WORTH_A_SLOT_SECONDS))

    def seconds_for(self, cost: float) -> float | None:
        """Return how long units of this cost should take, once any have been timed."""
        return cost * self._seconds / self._cost if self._cost else None

    def most_units(self) -> int:
        """Start with single units, so that a few slow items still reach every worker."""
        if not self.timed:
            return 1
        by_size = MOST_RESULT_BYTES / 2 * self._units / max(self._bytes, 1)
        return max(1, int(min(_GROWTH * self.timed, by_size, _MOST_UNITS)))

    def most_cost(self, seconds: float, share_of_rest: float, least_seconds: float = 0) -> float:
        """Return the cost of a chunk. Chunks shrink near the end, so that workers end together."""
        per_second = self._cost / max(self._seconds, 1e-9)
        return min(per_second * seconds, max(share_of_rest, per_second * least_seconds))
