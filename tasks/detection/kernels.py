"""Matching intervals. Each is a row of (start, end), and the `others` are a `Lookup`."""

from typing import NamedTuple

import numpy as np

from shoal.tasks._jit import kernel

Array = np.ndarray


class Lookup(NamedTuple):
    """Intervals sorted by video and start, so that a long video costs no more than short ones."""

    spans: Array
    #: Where each stood before it was sorted.
    positions: Array
    #: Video v's are `firsts[v]` to `firsts[v + 1]`.
    firsts: Array
    #: The latest end so far in the video.
    reach: Array


@kernel
def latest_ends(spans: Array, videos: Array) -> Array:
    reach = np.empty(len(spans))
    for n in range(len(spans)):
        goes_on = n > 0 and videos[n] == videos[n - 1]
        reach[n] = max(spans[n, 1], reach[n - 1]) if goes_on else spans[n, 1]
    return reach


@kernel
def _nearby(others: Lookup, video: int, start: float, end: float) -> tuple[int, int]:
    """Return a range of the others that holds all which overlap an interval."""
    first, stop = others.firsts[video], others.firsts[video + 1]
    if stop - first <= 32:  # Trying a few is quicker than searching them.
        return first, stop
    low = np.searchsorted(others.reach[first:stop], start)
    return first + low, first + np.searchsorted(others.spans[first:stop, 0], end)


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
    takers: Array, videos: Array, others: Lookup, thresholds: Array, hull: bool
) -> Array:
    """Give each taker in turn the free interval that it overlaps most, by the threshold or more.

    Returns the (others, thresholds) positions of their takers, or -1. The first of equals is taken.
    """
    spans, positions = others.spans, others.positions
    holders = np.full((len(spans), len(thresholds)), -1)
    best, choice = np.zeros(len(thresholds)), np.full(len(thresholds), -1)
    for n in range(len(takers)):
        chose = False
        first, stop = _nearby(others, videos[n], takers[n, 0], takers[n, 1])
        for at in range(first, stop):
            overlap = _overlap(takers[n, 0], takers[n, 1], spans[at, 0], spans[at, 1], hull)
            if overlap > 0:
                other = positions[at]
                for t in range(len(thresholds)):
                    better = (overlap > best[t]) | ((overlap == best[t]) & (other < choice[t]))
                    if (holders[other, t] < 0) & (overlap >= thresholds[t]) & better:
                        best[t], choice[t], chose = overlap, other, True
        if chose:
            for t in range(len(thresholds)):
                if best[t] > 0:
                    best[t], holders[choice[t], t] = 0.0, n
    return holders


@kernel
def nearest(askers: Array, videos: Array, others: Lookup, is_own: Array) -> tuple[Array, Array]:
    """Return each interval's largest overlap, and whether one of its own label has it."""
    spans, positions = others.spans, others.positions
    largest, own = np.zeros(len(askers)), np.zeros(len(askers), np.bool_)
    for n in range(len(askers)):
        first, stop = _nearby(others, videos[n], askers[n, 0], askers[n, 1])
        for at in range(first, stop):
            overlap = _overlap(askers[n, 0], askers[n, 1], spans[at, 0], spans[at, 1], False)
            if overlap > largest[n] or (overlap == largest[n] and is_own[positions[at]]):
                largest[n], own[n] = overlap, is_own[positions[at]]
    return largest, own
