"""Counting coincident spikes."""

import numpy as np

from shoal.tasks._jit import frozen, kernel, warm_up


@kernel
def count_matches(
    firsts: np.ndarray, latest: np.ndarray, frames: np.ndarray, units: np.ndarray, unit_count: int
) -> np.ndarray:
    """Return the most one-to-one pairs between a sorted train and each unit of a sorting.

    `frames` and `units` are the sorting's spikes in time order. Those near the train's n-th run
    from the position `firsts[n]` to the frame `latest[n]`. Each spike takes the earliest free one
    of every unit. That is optimal, since a later spike's window begins and ends no earlier.
    """
    counts = np.zeros(unit_count, np.int64)
    last_taken, last_taker = np.full(unit_count, -1), np.full(unit_count, -1)
    for spike in range(len(firsts)):
        for other in range(firsts[spike], len(frames)):
            if frames[other] > latest[spike]:
                break
            unit = units[other]
            if other > last_taken[unit] and spike > last_taker[unit]:
                last_taken[unit], last_taker[unit] = other, spike
                counts[unit] += 1
    return counts


@warm_up
def warm_matching() -> None:
    frames = np.zeros(1, np.int64)
    count_matches(frames, frames, frozen(frames), frozen(frames, np.int32), 1)
