"""The Fellegi-Sunter model, learned without labels by expectation maximisation (EM).

For each level of each comparison, m is its chance among matches, and u its chance among other
pairs. A pair's log2 odds of matching are the prior's plus the sum of its levels' log2(m / u).
Equal values use their own frequency as u, so a rare name counts for more than a common one.

Plain EM drifts when columns are correlated: it comes to call all neighbours matches, since their
streets and towns agree. So each comparison's m is learned from the pairs that the other
comparisons vouch for. Under the model that choice of pairs does not bias m.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from shoal.tasks.linkage.pair_kernels import (
    DIFFERENT,
    MISSING,
    count_patterns,
    expect,
    match_probabilities,
)

#: More than the highest grade.
GRADES = 100

_TOLERANCE = 1e-4
_SURE_ODDS = 8.0
# Beliefs that decide tiny tables, and that a few hundred pairs outweigh. They are this many
# imagined matches, which mostly agree, and this many imagined other pairs, which differ.
_IMAGINED_MATCHES, _IMAGINED_OTHERS = 4.0, 50.0
_FIRST_M = {"different": 0.05, "near": 0.25, "equal": 0.7}
# EM tells matches from chance by comparisons that agree together. Where fewer pairs than this have
# values for two, the fullest comparison decides alone, with these probabilities.
_LEAST_OVERLAP = 0.3
_LONE = {"different": 0.01, "near": 0.25, "nearest": 0.75, "equal": 0.95}


class Patterns(NamedTuple):
    """Distinct columns of grades, (comparisons, patterns), and the pairs that have each."""

    grades: np.ndarray
    counts: np.ndarray

    def merged(self) -> "Patterns":
        """Return each pattern once."""
        firsts, counts = count_patterns(*self)
        return Patterns(self.grades.take(firsts, axis=1), counts)


class Fit(NamedTuple):
    """What EM found. `m` and `u` have an array for each comparison, from the lowest level up."""

    m: list[np.ndarray]
    u: list[np.ndarray]
    #: (comparisons, GRADES) log2 odds.
    weights: np.ndarray
    prior: float
    converged: bool
    iterations: int
    compared: int
    #: The comparison that decides alone, if EM had too little to learn from.
    lone: int | None

    def probabilities(self, grades: np.ndarray) -> np.ndarray:
        """Return the match probability of each column of grades."""
        return match_probabilities(grades, self.weights.copy(), _log_odds(self.prior))


@dataclass(frozen=True, eq=False)
class Model:
    """What `link` learned.

    Attributes
    ----------
    weights
        A row for each `comparison` and `level`, with `m`, `u`, and `weight`, which is
        log2(m / u). The "equal" row is an average, since each value has a u of its own.
    prior
        The chance that two records taken at random match.
    converged
        Whether EM stopped because its estimates had settled.
    iterations
        The rounds of EM that ran.
    """

    weights: pd.DataFrame = field(repr=False)
    prior: float
    converged: bool
    iterations: int


def fit(
    patterns: Patterns,
    at_random: np.ndarray,
    cuts: Sequence[int],
    *,
    all_pairs: int,
    records: int,
    max_iterations: int,
) -> Fit:
    """Learn m and the prior from the candidates. u is fixed by the grades of random pairs.

    `at_random` is (comparisons, GRADES) counts, and `cuts` the number of each comparison's cuts.
    """
    grades, counts = patterns.grades.copy(), patterns.counts
    compared = int(counts.sum())
    shrink = min(1.0, all_pairs / max(at_random[0].sum(), 1))  # Drawing a pair twice adds nothing.
    u = [_chances(_by_level(row * shrink, n)) for row, n in zip(at_random, cuts, strict=True)]
    m = first_m = [_first_m(n) for n in cuts]
    matches = min(records / 4, compared)
    prior = (matches + 1) / (all_pairs + 2)
    present = grades != MISSING
    if compared and counts[present.sum(axis=0) > 1].sum() < _LEAST_OVERLAP * compared:
        lone = int(np.argmax([counts[row].sum() for row in present]))
        weights = np.zeros((len(cuts), GRADES))
        weights[lone] = _lone_log_odds(cuts[lone]) - _log_odds(prior)
        return Fit(m, u, weights, prior, False, 0, compared, lone)
    converged, iterations = False, 0
    while compared and iterations < max_iterations and not converged:
        earlier_m, earlier_matches = np.concatenate(m), matches
        seen, matches = expect(grades, counts, _weights(m, u), _log_odds(prior), _SURE_ODDS)
        m = [
            _shares(_by_level(row, n) + _IMAGINED_MATCHES * first)
            for row, n, first in zip(seen, cuts, first_m, strict=True)
        ]
        prior = (matches + 1) / (all_pairs + 2)
        drift = abs(matches - earlier_matches) / (matches + 1)
        converged = bool(max(drift, *np.abs(np.concatenate(m) - earlier_m)) < _TOLERANCE)
        iterations += 1
    return Fit(m, u, _weights(m, u), prior, converged, iterations, compared, None)


def describe(found: Fit, cuts: Mapping[Hashable, Sequence[float]]) -> Model:
    """Label a fit, given each comparison's descending cuts."""
    rows: list[tuple[object, ...]] = []
    for (label, scores), m, u, stated in zip(
        cuts.items(), found.m, found.u, found.weights, strict=True
    ):
        weight = np.log2(m / u)
        if found.lone is not None:
            m, weight = np.full(len(m), np.nan), stated[DIFFERENT : DIFFERENT + len(m)]
        levels = ["equal", *(f">= {score:g}" for score in scores), "different"]
        rows += zip([label] * len(m), levels, m[::-1], u[::-1], weight[::-1], strict=True)
    weights = pd.DataFrame(rows, columns=["comparison", "level", "m", "u", "weight"])
    return Model(weights, found.prior, found.converged, found.iterations)


def _log_odds(probability: float) -> float:
    return float(np.log2(probability / (1 - probability)))


def _by_level(by_grade: np.ndarray, cuts: int) -> np.ndarray:
    """Drop the missing grade, and add up the grades of equal values."""
    equal = DIFFERENT + cuts + 1
    return np.append(by_grade[DIFFERENT:equal], by_grade[equal:].sum())


def _shares(counts: np.ndarray) -> np.ndarray:
    return counts / counts.sum()


def _chances(seen: np.ndarray) -> np.ndarray:
    seen = seen + 0.5  # A level that the sample lacks must not get an infinite weight.
    seen[0] += _IMAGINED_OTHERS
    return _shares(seen)


def _first_m(cuts: int) -> np.ndarray:
    near = _FIRST_M["near"] * _shares(2.0 ** np.arange(cuts))
    return _shares(np.array([_FIRST_M["different"], *near, _FIRST_M["equal"]]))


def _weights(m: list[np.ndarray], u: list[np.ndarray]) -> np.ndarray:
    weights = np.zeros((len(m), GRADES))
    for row, among_matches, among_others in zip(weights, m, u, strict=True):
        equal = len(among_matches)
        row[DIFFERENT:equal] = np.log2(among_matches[:-1] / among_others[:-1])
        row[equal:] = np.log2(among_matches[-1]) + np.arange(GRADES - equal)
    return weights


def _lone_log_odds(cuts: int) -> np.ndarray:
    unequal = ["different"] * (DIFFERENT + 1) + ["near"] * (cuts - 1) + ["nearest"] * min(cuts, 1)
    levels = unequal + ["equal"] * (GRADES - len(unequal))
    return np.array([_log_odds(_LONE[level]) for level in levels])
