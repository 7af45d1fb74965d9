"""Two columns whose values often change places, as forenames and surnames do."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pyarrow.compute as pc

from shoal.tasks.linkage.auto.profiles import Profile
from shoal.tasks.linkage.comparisons.definitions import String
from shoal.tasks.linkage.encoding.joined import Joined

_COMMONEST, _FEWEST_HOLDERS = 30, 100
# How often the commonest values of one column stand in the other, for each time that they stand in
# their own. Less is what names do anyway, and more is two columns of one kind, such as two towns.
_LEAST_MOVED, _MOST_MOVED = 0.12, 0.6


def find_swapped(profiles: Sequence[Profile]) -> tuple[Profile, Profile] | None:
    """Return two columns of single words that hold each other's values, if there are such."""
    words = [x for x in profiles if x.clean == "text" and x.digits < 0.1 and x.words < 1.8]
    for first, second in combinations(words, 2):
        if _LEAST_MOVED < min(_moved(first, second), _moved(second, first)) < _MOST_MOVED:
            return first, second
    return None


def as_one(first: Profile, second: Profile) -> String:
    """Compare two columns as one text, in which the order of words does not matter."""
    ours = Joined([first.name, second.name])
    theirs = Joined(each.right_name for each in (first, second))
    right = None if theirs == ours else theirs
    return String(ours, "cosine", right=right, clean="text", cuts=(0.99, 0.9, 0.8, 0.7, 0.6, 0.45))


def _moved(own: Profile, other: Profile) -> float:
    commonest = np.argsort(-own.counts, kind="stable")[:_COMMONEST]
    if (holders := own.counts[commonest].sum()) < _FEWEST_HOLDERS:
        return 0.0
    is_theirs = pc.is_in(other.column.values, own.column.values.take(commonest))
    strays = other.counts[is_theirs.to_numpy(zero_copy_only=False)].sum()
    return strays / max(other.counts.sum(), 1) / (holders / own.counts.sum())
