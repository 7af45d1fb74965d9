"""What part comparisons play beside one another."""

import math
from collections.abc import Hashable, Sequence
from itertools import compress

from shoal.tasks.linkage.comparisons.definitions import Comparison, columns_of
from shoal.tasks.linkage.encoding.joined import Joined

_SECONDARY_METHODS = ("containment", "codes", "rarest_code", "rarest_word")
# Phrases that hold this share of the evidence make a table one of look-alikes.
_PHRASE_SHARE = 0.4


def secondary(comparisons: Sequence[Comparison]) -> list[bool]:
    """Mark those that take another look at columns that an earlier comparison reads."""
    marks, seen, joined = [], set[Hashable](), set[Hashable]()
    for each in comparisons:
        is_joined, parts = isinstance(each.column, Joined), Joined.parts(each.column)
        is_aspect = is_joined or getattr(each, "method", None) in _SECONDARY_METHODS
        marks.append(not (seen if is_aspect else joined).isdisjoint(parts))
        seen.update(parts)
        joined.update(parts * is_joined)
    return marks


def is_about_phrases(
    comparisons: Sequence[Comparison], chances: Sequence[float], records: int
) -> bool:
    """Say whether much of the evidence lies in phrases, given each one's chance of equal values."""
    bits = [-math.log2(max(chance, 1 / (records + 1))) for chance in chances]
    are_phrases = [getattr(each, "method", None) == "tfidf" for each in comparisons]
    return sum(compress(bits, are_phrases)) >= _PHRASE_SHARE * sum(bits) > 0


def columns_to_show(comparisons: Sequence[Comparison]) -> list[tuple[Hashable, Hashable]]:
    """Return the `columns_of` all comparisons once each, but for lists that repeat others."""
    marks = zip(comparisons, secondary(comparisons), strict=True)
    shown = (each for each, again in marks if not (again and isinstance(each.column, Joined)))
    return list(dict.fromkeys(use for each in shown for use in columns_of(each)))
