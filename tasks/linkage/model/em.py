"""Learning the model's m and prior by expectation maximisation (EM). Random pairs fix u.

Plain EM drifts when columns are correlated: it comes to call all neighbours matches, since their
streets and towns agree. So each comparison's m is learned from the pairs that the other
comparisons vouch for. Under the model that choice of pairs does not bias m.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shoal.tasks.linkage.comparisons.definitions import Comparison, steps_of
from shoal.tasks.linkage.comparisons.roles import secondary
from shoal.tasks.linkage.kernels.pairs import DIFFERENT, GRADES, MISSING, count_patterns, expect
from shoal.tasks.linkage.model import fixed
from shoal.tasks.linkage.model.fellegi_sunter import (
    Model,
    Relatives,
    odds_of,
    to_probability,
    weigh,
)
from shoal.tasks.linkage.model.relatives import telling_apart
from shoal.tasks.linkage.settings import Settings

_TOLERANCE = 1e-4
_SURE_ODDS = 200.0
# Beliefs that decide tiny tables, and that a few hundred pairs outweigh. They are this many
# imagined matches, which mostly agree, and this many imagined other pairs, which differ.
_IMAGINED_MATCHES, _IMAGINED_OTHERS = 4.0, 50.0
_FIRST_M = {"different": 0.05, "near": 0.25, "equal": 0.7}
# Entities are giants if this share of all pairs match, and a record has this many partners. A value
# is then common because it is theirs, so its frequency is no evidence against them.
_GIANT_SHARE, _GIANT_PARTNERS = 0.003, 10
# Their pairs are taken out of u, which keeps at least this share.
_GIANT_CHANCE = 0.4


class Patterns(NamedTuple):
    """Distinct columns of grades, (comparisons, patterns), and the pairs that have each."""

    grades: np.ndarray
    counts: np.ndarray

    def merged(self) -> "Patterns":
        """Return each pattern once."""
        firsts, counts = count_patterns(np.array(self.grades), np.array(self.counts))
        return Patterns(self.grades.take(firsts, axis=1), counts)


class TrainingSetup(NamedTuple):
    """What learning needs to know besides the pairs."""

    settings: Settings
    #: The rows of each table.
    sizes: tuple[int, ...]
    all_pairs: int
    #: Each pair of the sample stands for this many.
    stride: int
    max_iterations: int
    from_labels: bool
    one_to_one: bool
    #: The log2 odds under which a pair is of no use to the result.
    floor: float
    #: What each comparison reads, as `kinds_of` says.
    kinds: tuple[str, ...]


def tally(grades: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
    """Count each comparison's grades."""
    return np.stack([np.bincount(row, counts, GRADES) for row in grades])


def fit(
    patterns: Patterns, at_random: np.ndarray, reviewed: np.ndarray, training: TrainingSetup
) -> Model:
    """Learn from a sample of candidates, and from the tallies of random and of reviewed pairs.

    `reviewed` has the tally of those that do not match, and then of those that do.
    """
    comparisons, counts = training.settings.comparisons, patterns.counts * float(training.stride)
    shrink = min(1.0, training.all_pairs / max(at_random[0].sum(), 1))  # Repeats add nothing.
    u = [*map(_chances, by_level(at_random * shrink + reviewed[0], comparisons))]
    grades = np.where(np.array(secondary(comparisons))[:, None], np.uint8(MISSING), patterns.grades)
    lone = [] if training.from_labels else fixed.find_lone(grades, counts)
    grades[lone] = MISSING
    records, lifts = sum(training.sizes), [0.0] * len(comparisons)
    prior = (min(records / 4, counts.sum()) + 1) / (training.all_pairs + 2)
    m = match_chances(reviewed[1], comparisons)
    model = Model(training.settings, m, u, lifts, float(prior), records, False, 0)
    if grades.any():
        patterns = Patterns(grades, counts)
        model = _maximise(model, patterns, reviewed[1], training)
        if model.prior > max(_GIANT_SHARE, _GIANT_PARTNERS / records):
            model = _maximise(replace(model, lifts=None), patterns, reviewed[1], training)
        model = _without_relatives(model, patterns, reviewed[1], training)
    return fixed.with_fixed_weights(model, lone)


def _maximise(
    model: Model, patterns: Patterns, reviewed: np.ndarray, training: TrainingSetup
) -> Model:
    """Run EM. Without `lifts`, so many random pairs are matches that they are taken out of u."""
    by_pattern, at_random = np.ascontiguousarray(patterns.grades.T), model.u
    m, u, prior, matches = model.m, model.u, model.prior, model.prior * training.all_pairs
    converged, iterations = False, model.iterations
    while iterations < model.iterations + training.max_iterations and not converged:
        earlier = m, matches
        if model.lifts is None:
            levels = zip(at_random, m, strict=True)
            u = [shares(np.maximum(x - prior * own, _GIANT_CHANCE * x)) for x, own in levels]
        ratios = np.exp2(weigh(m, u, model.lifts))
        seen, matches = expect(by_pattern, patterns.counts, ratios, prior / (1 - prior), _SURE_ODDS)
        if not training.from_labels:
            m = match_chances(seen + reviewed, training.settings.comparisons)
        prior = (matches + 1) / (training.all_pairs + 2)
        converged, iterations = has_settled(m, matches, *earlier), iterations + 1
    return replace(model, m=m, u=u, prior=float(prior), converged=converged, iterations=iterations)


def _without_relatives(
    model: Model, patterns: Patterns, reviewed: np.ndarray, training: TrainingSetup
) -> Model:
    """Share out the seeming matches between true ones and relatives, if there are such."""
    likely = patterns.counts * to_probability(odds_of(model).of(np.array(patterns.grades)))
    grades, likely = np.ascontiguousarray(patterns.grades[:, likely > 1e-3]), likely[likely > 1e-3]
    apart = telling_apart(grades, likely / training.stride, model.u, training.kinds)
    if not apart:
        return model
    share = 1.0 * (grades[list(apart)] != DIFFERENT).all(axis=0)
    for _ in range(training.max_iterations):
        earlier = model.m, model.prior * training.all_pairs
        matches, others = (likely * share).sum() + 1, (likely * (1 - share)).sum() + 1
        m = match_chances(tally(grades, likely * share) + reviewed, model.settings.comparisons)
        model = replace(
            model,
            m=model.m if training.from_labels else m,
            prior=float(matches / (training.all_pairs + 2)),
            relatives=Relatives(apart, float(np.log2(matches / others))),
        )
        if has_settled(model.m, matches, *earlier):
            break
        share = to_probability(odds_of(model).against_relatives(grades))
    return model


def has_settled(m: Sequence, matches: float, earlier_m: Sequence, earlier_matches: float) -> bool:
    """Say whether a round has left the estimates as they were."""
    moved = np.abs(np.concatenate(m) - np.concatenate(earlier_m)).max()
    return bool(max(moved, abs(matches - earlier_matches) / (matches + 1)) < _TOLERANCE)


def by_level(tallies: np.ndarray, comparisons: Sequence[Comparison]) -> list[np.ndarray]:
    """Drop the missing grade, and add up the grades of equal values."""
    return [
        np.add.reduceat(row, np.arange(DIFFERENT, DIFFERENT + len(steps_of(comparison)) + 2))
        for row, comparison in zip(tallies, comparisons, strict=True)
    ]


def shares(counts: np.ndarray) -> np.ndarray:
    """Return counts that add up to 1."""
    return counts / counts.sum()


def _chances(seen: np.ndarray) -> np.ndarray:
    seen = seen + 0.5  # A level that the sample lacks must not get an infinite weight.
    seen[0] += _IMAGINED_OTHERS
    return shares(seen)


def match_chances(tallies: np.ndarray, comparisons: Sequence[Comparison]) -> list[np.ndarray]:
    """Return m, given the tallies of matches."""
    return [
        shares(seen + _IMAGINED_MATCHES * first_m(len(seen) - 2))
        for seen in by_level(tallies, comparisons)
    ]


def first_m(cuts: int) -> np.ndarray:
    """Return what m is believed to be before any pair is seen."""
    near = _FIRST_M["near"] * shares(np.arange(1.0, cuts + 1))
    return shares(np.array([_FIRST_M["different"], *near, _FIRST_M["equal"]]))
