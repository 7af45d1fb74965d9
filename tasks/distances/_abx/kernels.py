"""Counting the triplets that are told apart, without listing them."""

import numpy as np

from shoal.tasks._jit import kernel


@kernel(allocates=False)
def tally(
    distances: np.ndarray,
    nearest_first: np.ndarray,
    a_counts: np.ndarray,
    side_begins: np.ndarray,
    side_ends: np.ndarray,
    bounds: np.ndarray,
    places: np.ndarray,
    points: np.ndarray,
) -> None:
    """Add, to each category of B, 2 points for each triplet where A is nearer and 1 for a tie.

    Each query has, in `distances`, one for every item of its side. In `nearest_first` it has those
    of its `a_counts` choices of A, sorted.
    """
    at = first = 0
    for query in range(len(places)):
        count = a_counts[query]
        for category in range(side_begins[query], side_ends[query]):
            total = 0
            for _ in range(bounds[category + 1] - bounds[category]):
                distance, at = distances[at], at + 1
                nearer = not_farther = first
                span = count
                while span > 1:  # Two binary searches at once, with no branch to mispredict.
                    half = span // 2
                    nearer += half * (nearest_first[nearer + half - 1] < distance)
                    not_farther += half * (nearest_first[not_farther + half - 1] <= distance)
                    span -= half
                total += nearer + (nearest_first[nearer] < distance) - first
                total += not_farther + (nearest_first[not_farther] <= distance) - first
            points[places[query] + category - side_begins[query]] += total
        first += count
