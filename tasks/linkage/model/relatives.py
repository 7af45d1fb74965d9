"""Telling relatives from matches.

People of one household agree on surname, address and phone, which outweighs the forename and birth
date on which they differ. One person who has moved looks the same with the roles swapped, so only
the kinds of value can decide: a name and a date, or a name and a sex, stay with a person.

If many seeming matches differ on both as strangers would, and share no other date, they are learned
as a third class. A pair must then be likelier as a match than as relatives, by those columns alone.
"""

from collections.abc import Sequence

import numpy as np

from shoal.tasks.linkage.comparisons.kinds import DATE, WORDS
from shoal.tasks.linkage.kernels.pairs import DIFFERENT, MISSING

_FEWEST_PAIRS, _LEAST_SHARE = 30, 0.02
# Two records agree by chance at least this often in a column of two values.
_TWO_VALUED = 0.4


def telling_apart(
    grades: np.ndarray, likely: np.ndarray, u: Sequence[np.ndarray], kinds: Sequence[str]
) -> tuple[int, ...]:
    """Return the comparisons on which many seeming matches differ together, as non-matches do.

    `likely` is the seeming matches with each pattern of `grades`. Without relatives, it is empty.
    """
    dates = [number for number, kind in enumerate(kinds) if kind == DATE]
    sexes = [number for number, chances in enumerate(u) if _TWO_VALUED < chances[-1] < 0.7]
    for anchor in dates + sexes:
        apart, alike = likely * (grades[anchor] == DIFFERENT), likely * (grades[anchor] > DIFFERENT)
        if apart.sum() < max(_FEWEST_PAIRS, _LEAST_SHARE * likely.sum()):
            continue
        own, shared = list[int](), list[int]()
        for number, (row, chances) in enumerate(zip(grades, u, strict=True)):
            when_apart, when_alike = (_above_chance(row, each, chances) for each in (apart, alike))
            if when_alike > 0.2:
                (own if when_apart < when_alike / 4 else shared).append(number)
        has_name = any(kinds[number] == WORDS and number not in sexes for number in own)
        # With another date in common, they are two events in one life.
        if has_name and shared and not set(dates) & set(shared):
            return tuple(own)
    return ()


def _above_chance(grades: np.ndarray, pairs: np.ndarray, u: np.ndarray) -> float:
    """Return how often the pairs are at least similar: 0 is as by chance, and 1 is always."""
    different = pairs[grades == DIFFERENT].sum() / max(pairs[grades != MISSING].sum(), 1e-9)
    return float(1 - different / u[0])
