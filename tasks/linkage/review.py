"""Choosing the pairs that are most worth a person's look."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from shoal.tasks.linkage.comparisons.definitions import Comparison, columns_of
from shoal.tasks.linkage.encoding.tables import Tables
from shoal.tasks.linkage.model.fellegi_sunter import to_probability, to_weight

# Pairs with higher log2 odds are all taken to be this sure.
_SUREST = 10
# The choice is made among this many times as many pairs as are asked for.
_SHORTLIST = 50


def choose(probability: np.ndarray, clusters: np.ndarray, count: int) -> np.ndarray:
    """Return the positions of some pairs, the most doubtful first. `clusters` is (2, pairs).

    The pairs at the threshold would show only where it lies, so they are drawn from every range of
    odds, though most from there. Two that join the same clusters ask nearly the same question.
    """
    weights = to_weight(probability).clip(-_SUREST, _SUREST)
    _, ranges, sizes = np.unique(weights.round(), return_inverse=True, return_counts=True)
    doubt = np.sqrt(to_probability(weights) * to_probability(-weights))
    draws = np.random.default_rng(0).exponential(sizes[ranges] / doubt)
    drawn = np.argsort(draws, kind="stable")[: _SHORTLIST * count]
    asked = pd.Series(drawn).groupby([*np.sort(clusters[:, drawn], axis=0)]).cumcount()
    chosen = drawn[np.argsort(asked.to_numpy(), kind="stable")[:count]]
    return chosen[np.argsort(np.abs(weights[chosen]), kind="stable")]


def side_by_side(
    rows: np.ndarray, tables: Tables, comparisons: Sequence[Comparison]
) -> pd.DataFrame:
    """Return the compared values of (2, pairs) rows, each left one beside its right one."""
    shown: dict[str, Any] = {}
    for use in (use for each in comparisons for use in columns_of(each)):
        sides = zip(
            ("left", "right"), (tables.left, tables.right), tables.labels(*use), rows, strict=True
        )
        for side, frame, labels, own in sides:
            shown |= {f"{label} ({side})": frame[label].array.take(own) for label in labels}
    return pd.DataFrame(shown)
