"""Telling relatives from matches.

People of one household agree on surname, address and phone, which outweighs the forename and birth
date on which they differ. One person who has moved looks the same with the roles swapped, so only
the kinds of value can decide: a name and a date, or a name and a sex, stay with a person.
"""

from collections.abc import Sequence

import numpy as np

from shoal.pipeline.io.tables import MISSING_WORDS
from shoal.pipeline.io.tables.dates import is_date
from shoal.tasks.linkage.comparisons.definitions import Comparison, Date, columns_of
from shoal.tasks.linkage.encoding.tables import Tables
from shoal.tasks.linkage.kernels.pairs import DIFFERENT, MISSING

DATE, WORDS, OTHER = "date", "words", "other"

_FIRST_ROWS, _SAMPLED_VALUES = 2000, 60
_FEWEST_PAIRS, _LEAST_SHARE = 30, 0.02
# Two records agree by chance at least this often in a column of two values.
_TWO_VALUED = 0.4


def kinds_of(comparisons: Sequence[Comparison], tables: Tables) -> tuple[str, ...]:
    """Say whether each comparison reads dates, words or something else."""
    return tuple(_kind(comparison, tables) for comparison in comparisons)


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


def _kind(comparison: Comparison, tables: Tables) -> str:
    if isinstance(comparison, Date):
        return DATE
    values = tables.series(*columns_of(comparison)[0])[0].iloc[:_FIRST_ROWS].dropna()
    texts = [str(value).strip() for value in values.iloc[:_SAMPLED_VALUES].tolist()]
    texts = [text for text in texts if text not in MISSING_WORDS]
    if values.dtype.kind == "M" or sum(map(is_date, texts)) > 0.7 * len(texts):
        return DATE
    without_digits = sum(not any(map(str.isdigit, text)) for text in texts)
    return WORDS if without_digits > 0.9 * len(texts) else OTHER
