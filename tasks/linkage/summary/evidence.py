"""The terms of each pair's match weight, and an order in which the pairs vary."""

from typing import Any

import numpy as np
import pandas as pd

from shoal.tasks.linkage.kernels.pairs import DIFFERENT, MISSING
from shoal.tasks.linkage.model.fellegi_sunter import Model, odds_of, to_probability, to_weight

_DECIMALS = 6


def weighed(grades: np.ndarray, probability: np.ndarray, model: Model) -> list[dict[str, Any]]:
    """Return each pair's `fields` and other `terms`, whose weights add up to its `weight`."""
    odds = odds_of(model)
    alone = odds.of(grades)
    # Near 1, a probability has lost the digits of its weight.
    is_same = np.isclose(to_probability(alone), probability, rtol=1e-12, atol=0)
    totals = np.where(is_same, alone, to_weight(probability.clip(1e-300, np.nextafter(1, 0))))
    # Nothing but rivals comes between a pair's own odds and its result, and they only take away.
    rivals = np.minimum(totals - alone, 0) * bool(model.shape)
    terms = {
        "relatives": alone - odds.against_unrelated(grades),
        "rivals": rivals,
        "unexplained": totals - alone - rivals,
    }
    names = [each.levels[::-1] for each in model.settings.comparisons]
    levels = list(zip(names, model.level_weights, odds.weights, strict=True))
    return [
        {
            "weight": _rounded(totals[at]),
            "fields": [_field(*each) for each in zip(grades[:, at].tolist(), levels, strict=True)],
            "terms": {"prior": _rounded(odds.prior)}
            | {name: weight for name, own in terms.items() if (weight := _rounded(own[at]))},
        }
        for at in range(len(probability))
    ]


def has_weight(model: Model) -> np.ndarray:
    """Mark the comparisons that can move a pair's odds. EM gives secondary ones no weight."""
    return np.abs(odds_of(model).weights).max(axis=1) > 10**-_DECIMALS


def _field(grade: int, levels: tuple[list[str], np.ndarray, np.ndarray]) -> dict[str, Any]:
    names, averages, weights = levels
    if grade == MISSING:
        return {"level": "missing", "weight": _rounded(weights[grade])}
    level = min(grade - DIFFERENT, len(names) - 1)
    rarity = weights[grade] - averages[level]
    return {"level": names[level], "weight": _rounded(weights[grade]), "rarity": _rounded(rarity)}


def _rounded(weight: float) -> float:
    return round(float(weight), _DECIMALS)


def varied(pairs: pd.DataFrame, grades: np.ndarray, model: Model, count: int) -> list[int]:
    """Return the positions of some of a shortlist, each pair unlike those before it.

    It avoids the last one's pattern of agreement and its clusters, then those that came most often.
    """
    if pairs.empty:
        return []
    is_equal = grades >= np.array([[len(m)] for m in model.m])
    agreement = np.where(is_equal, DIFFERENT + 2, np.minimum(grades, DIFFERENT + 1))
    patterns = np.unique(agreement.T * has_weight(model), axis=0, return_inverse=True)[1].ravel()
    clusters = pairs[["left_cluster", "right_cluster"]].to_numpy()
    fates = (2 * pairs["match"] + pairs["together"]).to_numpy()
    costs = np.random.default_rng(0).random(len(pairs)) / 100
    is_taken, repeats = np.zeros(len(pairs), bool), np.zeros(len(pairs))
    is_sure, order = ~pairs["doubtful"].to_numpy(), list[int]()
    for _ in range(min(count, len(pairs))):
        order.append(at := int(np.lexsort([costs, repeats, is_sure, is_taken])[0]))
        is_taken[at] = True
        repeats = 1.0 * (patterns == patterns[at]) + np.isin(clusters, clusters[at]).any(axis=1)
        costs += repeats + (fates == fates[at]) / 50
    return order
