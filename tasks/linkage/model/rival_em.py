"""EM that goes on among rivals.

Two records that have no better partner are far likelier to match than two taken at random, so a
weak pair can be accepted if it has no rival.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shoal.tasks.linkage.comparisons.definitions import Comparison, steps_of
from shoal.tasks.linkage.comparisons.roles import secondary
from shoal.tasks.linkage.model import em
from shoal.tasks.linkage.model.fellegi_sunter import Model, odds_of, to_probability
from shoal.tasks.linkage.model.fixed import lone_in
from shoal.tasks.linkage.model.rivals import NEVER, Graph, against_rivals
from shoal.tasks.linkage.model.shape import partner_rates, shape_of

# Taking the matches out of u leaves at least this share of each level's pairs to chance.
_LEAST_CHANCE = 0.05
# A column that all but names the records cannot show how many of its similar pairs are chance.
# They are taken to thin out at least this fast with each tenth of the score, or with each level.
_THINNING = 0.4


def refit(
    first: Model,
    graph: Graph,
    grades: np.ndarray,
    training: em.TrainingSetup,
    several: Sequence[bool],
) -> Model:
    """Learn on, where pairs are rivals but for the tables whose records have `several` partners."""
    model, comparisons, is_fixed = (
        first,
        first.settings.comparisons,
        secondary(first.settings.comparisons),
    )
    thinning = [
        _thinning(each)
        if n in lone_in(first) or (training.one_to_one and u[-1] * max(training.sizes) < 2)
        else []
        for n, (each, u) in enumerate(zip(comparisons, first.u, strict=True))
    ]
    kept, weights = em.by_level(em.tally(grades), comparisons), odds_of(model).of(grades)
    chances = to_probability(weights)
    rates = [0.0, 0.0] if training.one_to_one else partner_rates(graph, weights, chances)
    rates = [np.inf if many else rate for many, rate in zip(several, rates, strict=True)]
    if training.one_to_one:  # The user expects matches, so start as if half of a table had one.
        weights = weights + max(-np.log2(max(training.sizes) * first.prior), 0)
        chances = to_probability(weights + against_rivals(graph, weights, [NEVER]))
    matches, converged, iterations = float(chances.sum()), False, 0
    while iterations < training.max_iterations and not converged:
        earlier = model.m, matches
        shape, gain = shape_of(graph, chances, rates)
        odds, seen = (matches + 1) / (training.all_pairs + 2) * 2**gain, em.tally(grades, chances)
        m = list(model.m) if training.from_labels else em.match_chances(seen, comparisons)
        levels = zip(first.u, kept, em.by_level(seen, comparisons), thinning, strict=True)
        u = [_without_matches(*each, matches, training.all_pairs) for each in levels]
        for number in np.flatnonzero(is_fixed).tolist():
            m[number], u[number] = first.m[number], first.u[number]
        lifts = [float(np.log2(old[-1] / new[-1])) for old, new in zip(first.u, u, strict=True)]
        model = replace(model, m=m, u=u, lifts=first.lifts and lifts, adjustments=None)
        model = replace(model, prior=float(odds / (1 + odds)), shape=shape)
        weights = odds_of(model).of(grades)
        chances = to_probability(weights + against_rivals(graph, weights, shape.repeats, rounds=6))
        matches = float(chances.sum())
        converged, iterations = em.has_settled(m, matches, *earlier), iterations + 1
    return replace(model, converged=converged, iterations=model.iterations + iterations)


def _thinning(comparison: Comparison) -> list[float]:
    tenths = 10 * np.diff([0, *reversed(steps_of(comparison)), 1])
    return (_THINNING ** np.minimum(np.abs(tenths), 1)).tolist()


def _without_matches(
    u: np.ndarray,
    kept: np.ndarray,
    matched: np.ndarray,
    thinning: list[float],
    matches: float,
    all_pairs: int,
) -> np.ndarray:
    """Take the matches out of u: most random pairs at the highest levels are matches."""
    share = max(matched.sum(), 1) / max(matches, 1)  # Of the pairs that have both values.
    pairs = u * all_pairs * share
    others = np.where(kept > pairs / 2, kept, pairs) - matched  # A count beats an estimate.
    for level, factor in enumerate(thinning, 1):
        others[level] = min(others[level], factor * others[level - 1])
    return em.shares(np.clip(others, _LEAST_CHANCE * pairs, pairs))
