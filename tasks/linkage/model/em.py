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
from shoal.tasks.linkage.kernels.pairs import DIFFERENT, GRADES, MISSING, count_patterns, expect
from shoal.tasks.linkage.model.fellegi_sunter import (
    Model,
    Odds,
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
# EM tells matches from chance by comparisons that agree together. Where fewer pairs than this have
# values for two, the fullest comparison decides alone, with these odds.
_LEAST_OVERLAP = 0.3
_LONE_ODDS = {"different": 0.001, "farthest": 0.05, "nearest": 3.0, "equal": 19.0}
#: One-to-one learning leaves at least this share of each table unmatched.
LEAST_FREE = 0.05
# And it leaves at least this share of each level's pairs to chance.
_LEAST_CHANCE = 0.05
# A column that all but names the records cannot show how many of its similar pairs are chance.
# They are taken to thin out at least this fast with each tenth of the score, or with each level.
_THINNING = 0.4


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
    #: What each comparison reads, as `relatives.kinds_of` says.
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
    comparisons, all_pairs = training.settings.comparisons, training.all_pairs
    counts = patterns.counts * float(training.stride)
    compared, records = counts.sum(), sum(training.sizes)
    shrink = min(1.0, all_pairs / max(at_random[0].sum(), 1))  # Drawing a pair twice adds nothing.
    u = [*map(_chances, _by_level(at_random * shrink + reviewed[0], comparisons))]
    m = _match_chances(reviewed[1], comparisons)
    matches = min(records / 4, compared)
    prior = (matches + 1) / (all_pairs + 2)
    present = patterns.grades != MISSING
    overlap = counts[present.sum(axis=0) > 1].sum()
    if overlap < _LEAST_OVERLAP * compared and not training.from_labels:
        lone = int(np.argmax([counts[row].sum() for row in present]))
        return _lone_model(lone, u, prior, training)
    lifts = [0.0] * len(comparisons)
    by_pattern = np.ascontiguousarray(patterns.grades.T)
    converged, iterations = False, 0
    while compared and iterations < training.max_iterations and not converged:
        earlier = m, matches
        ratios = np.exp2(weigh(m, u, lifts))
        seen, matches = expect(by_pattern, counts, ratios, prior / (1 - prior), _SURE_ODDS)
        if not training.from_labels:
            m = _match_chances(seen + reviewed[1], comparisons)
        prior = (matches + 1) / (all_pairs + 2)
        converged, iterations = _has_settled(m, matches, *earlier), iterations + 1
    model = Model(training.settings, m, u, lifts, float(prior), records, converged, iterations)
    return _without_relatives(model, Patterns(patterns.grades, counts), reviewed[1], training)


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
        m = _match_chances(tally(grades, likely * share) + reviewed, model.settings.comparisons)
        model = replace(
            model,
            m=model.m if training.from_labels else m,
            prior=float(matches / (training.all_pairs + 2)),
            relatives=Relatives(apart, float(np.log2(matches / others))),
        )
        if _has_settled(model.m, matches, *earlier):
            break
        share = to_probability(odds_of(model).against_relatives(grades))
    return model


def refit_one_to_one(
    model: Model, left: np.ndarray, right: np.ndarray, grades: np.ndarray, training: TrainingSetup
) -> Model:
    """Go on learning from pairs of rows, given that a record has at most one match.

    Pairs that share a record then compete, and two records that have no better partner are far
    likelier to match than two taken at random. Belief propagation gives each pair's chance under
    that rule (Williams and Lau, 2014).
    """
    comparisons, sizes = model.settings.comparisons, np.array(training.sizes, float)
    m, u, lifts, lone = model.m, model.u, model.lifts, lone_comparison(model)
    odds, matches = first_free_odds(training), 0.0
    thinning = [
        _thinning(steps_of(each)) if number == lone or u[number][-1] * sizes.max() < 2 else []
        for number, each in enumerate(comparisons)
    ]
    kept = _by_level(tally(grades), comparisons)
    free = np.ones(len(left))  # For each pair, the chance that no other takes its right record.
    converged, iterations = False, 0
    while iterations < training.max_iterations and not converged:
        earlier = m, matches
        weights = Odds(np.log2(odds), weigh(m, u, lifts), model.relatives).of(grades)
        pull = np.exp2(np.minimum(weights, 30))  # More would be lost to rounding in the sums.
        for _ in range(3):
            claim = pull / (1 + _of_the_others(left, pull * free))
            free = 1 / (1 + _of_the_others(right, claim))
        chance = claim * free / (1 + claim * free)
        matches, seen = float(chance.sum()), tally(grades, chance)
        if not training.from_labels:
            m = _match_chances(seen, comparisons)
        matched = _by_level(seen, comparisons)
        u = [
            _without_matches(*each, matches, training.all_pairs)
            for each in zip(model.u, kept, matched, thinning, strict=True)
        ]
        if lifts is not None:
            lifts = [float(np.log2(old[-1] / new[-1])) for old, new in zip(model.u, u, strict=True)]
        odds = _free_odds(matches, sizes)
        converged, iterations = _has_settled(m, matches, *earlier), iterations + 1
    model = replace(model, converged=converged, iterations=model.iterations + iterations)
    prior = float(odds / (1 + odds))
    return replace(model, m=m, u=u, lifts=lifts, prior=prior, one_to_one=True)


def lone_comparison(model: Model) -> int | None:
    """Return the comparison that decides alone, if there was too little to learn from."""
    if model.lifts is not None:
        return None
    return int(
        np.argmax([np.abs(np.log(m / u)).sum() for m, u in zip(model.m, model.u, strict=True)])
    )


def first_free_odds(training: TrainingSetup) -> float:
    """Return the prior odds from which one-to-one learning starts: half of a table has a match."""
    return _free_odds(min(training.sizes) / 2, np.array(training.sizes, float))


def _free_odds(matches: float, sizes: np.ndarray) -> float:
    """Return the odds that two records match, if neither has another match."""
    return (matches + 1) / np.prod(np.maximum(sizes - matches, LEAST_FREE * sizes) + 1)


def _thinning(steps: Sequence[float]) -> list[float]:
    tenths = 10 * np.diff([0, *reversed(steps), 1])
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
    return _shares(np.clip(others, _LEAST_CHANCE * pairs, pairs))


def _of_the_others(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.maximum(np.bincount(rows, values)[rows] - values, 0)


def _has_settled(m: Sequence, matches: float, earlier_m: Sequence, earlier_matches: float) -> bool:
    moved = np.abs(np.concatenate(m) - np.concatenate(earlier_m)).max()
    return bool(max(moved, abs(matches - earlier_matches) / (matches + 1)) < _TOLERANCE)


def _by_level(tallies: np.ndarray, comparisons: Sequence[Comparison]) -> list[np.ndarray]:
    """Drop the missing grade, and add up the grades of equal values."""
    return [
        np.add.reduceat(row, np.arange(DIFFERENT, DIFFERENT + len(steps_of(comparison)) + 2))
        for row, comparison in zip(tallies, comparisons, strict=True)
    ]


def _shares(counts: np.ndarray) -> np.ndarray:
    return counts / counts.sum()


def _chances(seen: np.ndarray) -> np.ndarray:
    seen = seen + 0.5  # A level that the sample lacks must not get an infinite weight.
    seen[0] += _IMAGINED_OTHERS
    return _shares(seen)


def _match_chances(tallies: np.ndarray, comparisons: Sequence[Comparison]) -> list[np.ndarray]:
    return [
        _shares(seen + _IMAGINED_MATCHES * _first_m(len(seen) - 2))
        for seen in _by_level(tallies, comparisons)
    ]


def _first_m(cuts: int) -> np.ndarray:
    near = _FIRST_M["near"] * _shares(np.arange(1.0, cuts + 1))
    return _shares(np.array([_FIRST_M["different"], *near, _FIRST_M["equal"]]))


def _lone_model(lone: int, u: list[np.ndarray], prior: float, training: TrainingSetup) -> Model:
    """Return weights of 0 but for one comparison, whose levels get fixed odds."""
    near = np.geomspace(_LONE_ODDS["nearest"], _LONE_ODDS["farthest"], len(u[lone]) - 2)[::-1]
    odds = np.array([_LONE_ODDS["different"], *near, _LONE_ODDS["equal"]])
    m = list(u)
    m[lone] = _shares(odds * u[lone])
    prior_odds = float((odds * u[lone]).sum())
    records = sum(training.sizes)
    return Model(training.settings, m, u, None, prior_odds / (1 + prior_odds), records, False, 0)
