"""The comparisons whose weights EM cannot learn, since it takes them all to be independent.

A secondary one repeats what others say, and gets no weight. One that has no other beside it cannot
be checked against them, and decides alone.
"""

from dataclasses import replace

import numpy as np

from shoal.tasks.linkage.comparisons.roles import secondary
from shoal.tasks.linkage.kernels.pairs import DIFFERENT, MISSING
from shoal.tasks.linkage.model.fellegi_sunter import Model, to_weight, with_weights

# A comparison decides alone if fewer of its close pairs than this have values for another.
_LEAST_OVERLAP = 0.3
_LONE_ODDS = {"different": 0.001, "farthest": 0.05, "nearest": 3.0, "equal": 19.0}


def find_lone(grades: np.ndarray, counts: np.ndarray) -> list[int]:
    """Return the comparisons that must decide alone, given the pairs with each pattern."""
    has_company = (grades != MISSING).sum(axis=0) > 1
    return [
        number
        for number, is_close in enumerate(grades > DIFFERENT)
        if counts[is_close & has_company].sum() < _LEAST_OVERLAP * counts[is_close].sum()
    ]


def with_fixed_weights(model: Model, lone: list[int]) -> Model:
    """Give fixed odds to the `lone` comparisons, and no weight to secondary ones."""
    is_fixed = [x or n in lone for n, x in enumerate(secondary(model.settings.comparisons))]
    if not any(is_fixed):
        return model
    weights = [own * (not fixed) for own, fixed in zip(model.level_weights, is_fixed, strict=True)]
    for number in lone:
        near = np.geomspace(_LONE_ODDS["nearest"], _LONE_ODDS["farthest"], len(model.u[number]) - 2)
        odds = np.array([_LONE_ODDS["different"], *near[::-1], _LONE_ODDS["equal"]])
        weights[number] = np.log2(odds) - to_weight(model.prior)
        weights[number][0] = min(weights[number][0], 0)
    m = [u if fixed else m for m, u, fixed in zip(model.m, model.u, is_fixed, strict=True)]
    return with_weights(replace(model, m=m, slopes=[float(not x) for x in is_fixed]), weights)


def fixed_in(model: Model) -> list[bool]:
    """Mark the comparisons of which a model has not learned how matches agree."""
    return list(map(np.array_equal, model.m, model.u))


def lone_in(model: Model) -> list[int]:
    """Return the comparisons that decide alone in a model."""
    marks = zip(fixed_in(model), secondary(model.settings.comparisons), strict=True)
    return [
        number
        for number, (fixed, again) in enumerate(marks)
        if fixed and not again and model.level_weights[number].any()
    ]
