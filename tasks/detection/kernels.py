"""Matching intervals. Each is a row of (start, end), and video v's others are `starts[v:v + 2]`."""

import numpy as np

from shoal.tasks._jit import kernel

Array = np.ndarray


@kernel
def _overlap(start: float, end: float, other_start: float, other_end: float, hull: bool) -> float:
    shared = min(end, other_end) - max(start, other_start)
    if shared <= 0:
        return 0.0
    # The two unions are equal on paper. They round apart, and many overlaps sit on a threshold.
    if hull:
        return shared / (max(end, other_end) - min(start, other_start))
    return shared / (((other_end - other_start) + (end - start)) - shared)


@kernel
def take_in_turn(
    takers: Array, videos: Array, others: Array, starts: Array, thresholds: Array, hull: bool
) -> Array:
    """Give each taker in turn the free interval that it overlaps most, by the threshold or more.

    Returns the (others, thresholds) positions of their takers, or -1. The first of equals is taken.
    """
    holders = np.full((len(others), len(thresholds)), -1)
    best, choice = np.zeros(len(thresholds)), np.full(len(thresholds), -1)
    for n in range(len(takers)):
        chose = False
        for other in range(starts[videos[n]], starts[videos[n] + 1]):
            overlap = _overlap(takers[n, 0], takers[n, 1], others[other, 0], others[other, 1], hull)
            if overlap > 0:
                for t in range(len(thresholds)):
                    if (holders[other, t] < 0) & (overlap >= thresholds[t]) & (overlap > best[t]):
                        best[t], choice[t], chose = overlap, other, True
        if chose:
            for t in range(len(thresholds)):
                if best[t] > 0:
                    best[t], holders[choice[t], t] = 0.0, n
    return holders


@kernel
def nearest(
    spans: Array, videos: Array, others: Array, starts: Array, is_own: Array
) -> tuple[Array, Array]:
    """Return each interval's largest overlap, and whether one of its own label has it."""
    largest, own = np.zeros(len(spans)), np.zeros(len(spans), np.bool_)
    for n in range(len(spans)):
        for other in range(starts[videos[n]], starts[videos[n] + 1]):
            overlap = _overlap(spans[n, 0], spans[n, 1], others[other, 0], others[other, 1], False)
            if overlap > largest[n] or (overlap == largest[n] and is_own[other]):
                largest[n], own[n] = overlap, is_own[other]
    return largest, own
