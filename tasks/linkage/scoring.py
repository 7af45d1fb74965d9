"""Scoring candidate pairs, and keeping those that matter."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from shoal import pipeline
from shoal._errors import InputError
from shoal.tasks.linkage._compare import MOST_PAIRS_IN_MEMORY, is_compiled
from shoal.tasks.linkage.blocking.pairs import Candidates, PairIndex, Unit
from shoal.tasks.linkage.comparisons.definitions import Comparison
from shoal.tasks.linkage.comparisons.encoded import Grader
from shoal.tasks.linkage.encoding.tables import Size
from shoal.tasks.linkage.model.fellegi_sunter import Model, Odds, odds_of, to_probability
from shoal.tasks.linkage.model.rivals import WEAKEST, Graph, against_rivals

MOST_PAIRS = 1_000_000_000
#: The lowest probability at which a result keeps a pair that is no match.
NEAR_MISS = 0.05


class Sieve(NamedTuple):
    """Stands in for `Odds`, where a pair is kept if any of several reach a floor of their own."""

    odds: tuple[Odds, ...]
    floors: tuple[float, ...]

    def of(self, grades: np.ndarray) -> np.ndarray:
        """Return how far each pair is above the floor that it passes most easily."""
        return np.max([x.of(grades) - floor for x, floor in zip(*self, strict=True)], axis=0)


class Scored(NamedTuple):
    """Pairs of rows with their log2 odds, and perhaps their (comparisons, pairs) grades."""

    left: np.ndarray
    right: np.ndarray
    weights: np.ndarray
    grades: np.ndarray
    #: The pairs that they were chosen from.
    compared: int

    @classmethod
    def unweighed(cls, left: np.ndarray, right: np.ndarray, grades: np.ndarray) -> "Scored":
        return cls(left, right, np.zeros(0), grades, len(left))

    def reaching(self, odds: Odds | Sieve, floor: float, with_grades: bool = True) -> "Scored":
        """Keep the pairs whose log2 odds reach `floor`, or would if all went their way."""
        weights = odds.of(self.grades)
        kept = np.flatnonzero(weights >= floor)
        left, right, weights = (each.take(kept) for each in (self.left, self.right, weights))
        grades = self.grades[: len(self.grades) * with_grades].take(kept, axis=1)
        return Scored(left, right, weights, grades, self.compared)


def limit_for(model: Model, floor: float) -> dict[str, Any]:
    """Return what makes `find_pairs` keep the pairs that may reach `floor`, and their rivals."""
    return {"odds": odds_of(model), "floor": min(floor, WEAKEST) if model.shape else floor}


def check_kept(pairs: int, threshold: float) -> None:
    """Refuse a threshold that keeps every pair, if they are too many to hold."""
    if threshold == 0 and pairs > MOST_PAIRS_IN_MEMORY:
        raise InputError(
            f"A threshold of 0 keeps all {pairs:,} pairs, over the limit of "
            f"{MOST_PAIRS_IN_MEMORY:,} in memory. Raise it, or use linkage.score with out=."
        )


def scoring(
    candidates: Candidates, grader: Grader, limit: dict[str, Any], comparisons: Sequence[Comparison]
) -> pipeline.Job:
    """Return a job of each unit's pairs. `limit` has the other keywords of `find_pairs`."""
    shared = {"source": candidates.source, "grader": grader, **limit}
    stage = stage_for(comparisons, limit.get("with_grades", False))
    return pipeline.map(find_pairs, candidates.units, shared=shared, cost=candidates.costs, **stage)


def find_pairs(
    unit: Unit,
    *,
    source: PairIndex,
    grader: Grader,
    odds: Odds | Sieve,
    floor: float,
    with_grades: bool = False,
) -> Scored:
    """Keep the pairs of one unit whose log2 odds reach `floor`."""
    left, right = source.rows(unit)
    pipeline.count(pairs=len(left))
    hopeful = Scored.unweighed(left, right, grader.screen(left, right)).reaching(odds, floor)
    grader.settle(hopeful.grades, hopeful.left, hopeful.right)
    return hopeful.reaching(odds, floor, with_grades)


def among_rivals(
    left: np.ndarray, right: np.ndarray, weights: np.ndarray, model: Model, size: Size
) -> np.ndarray:
    """Return the log2 odds of pairs once they have met their rivals, if the model has a shape."""
    if model.shape is None:
        return weights
    repeats = [max(model.shape.repeats)] if size.single else model.shape.repeats
    return weights + against_rivals(Graph.of(left, right, size), weights, repeats)


def gathered(parts: Sequence[Scored]) -> Scored:
    """Join the units' results."""
    *arrays, compared = zip(*parts, strict=True)
    left, right, weights, grades = (np.concatenate(array, axis=-1) for array in arrays)
    return Scored(left, right, weights, grades, sum(compared))


class Pairs(NamedTuple):
    """Pairs of rows in the order of the rows. In one table the earlier comes first."""

    left: np.ndarray
    right: np.ndarray
    probability: np.ndarray

    @classmethod
    def of(cls, left: np.ndarray, right: np.ndarray, weights: np.ndarray, single: bool) -> "Pairs":
        left, right = (right, left) if single else (left, right)
        order = np.argsort(left.astype(np.int64) << 32 | right)
        return cls(left.take(order), right.take(order), to_probability(weights.take(order)))

    def named(self, ids: Sequence[pd.Index], some: slice = slice(None)) -> pd.DataFrame:
        sides = {"left": ids[0].take(self.left[some]), "right": ids[-1].take(self.right[some])}
        return pd.DataFrame({**sides, "probability": self.probability[some]}, copy=False)


def stage_for(comparisons: Sequence[Comparison], to_learn: bool = False) -> dict[str, Any]:
    """Return the options of a stage that scores pairs, for the result or to learn from."""
    name = "linkage_close pairs" if to_learn else "linkage_match"
    return {"name": name, "releases_gil": is_compiled(comparisons)}
