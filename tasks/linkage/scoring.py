"""Scoring candidate pairs, and keeping those that matter."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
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


class Sieve(NamedTuple):
    """Passes the pairs to which any of some weights give log2 odds of at least their floor."""

    odds: tuple[Odds, ...]
    floors: tuple[float, ...]
    #: Whether the pairs keep their grades.
    with_grades: bool = False

    @classmethod
    def of(cls, model: Model, floor: float) -> "Sieve":
        """Return one that passes the pairs that may reach `floor`, and their rivals."""
        return cls((odds_of(model),), (min(floor, WEAKEST) if model.shape else floor,))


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

    def sifted(self, sieve: Sieve) -> "Scored":
        """Keep the pairs that pass, or would if all went their way, weighed by the first odds."""
        weights = [odds.of(self.grades) for odds in sieve.odds]
        kept = np.flatnonzero(reduce(or_, map(np.greater_equal, weights, sieve.floors)))
        left, right, first = (each.take(kept) for each in (self.left, self.right, weights[0]))
        grades = self.grades[: len(self.grades) * sieve.with_grades].take(kept, axis=1)
        return Scored(left, right, first, grades, self.compared)


def check_kept(pairs: int, threshold: float) -> None:
    """Refuse a threshold that keeps every pair, if they are too many to hold."""
    if threshold == 0 and pairs > MOST_PAIRS_IN_MEMORY:
        raise InputError(
            f"A threshold of 0 keeps all {pairs:,} pairs, over the limit of "
            f"{MOST_PAIRS_IN_MEMORY:,} in memory. Raise it, or use linkage.score with out=."
        )


def scoring(
    candidates: Candidates, grader: Grader, sieve: Any, comparisons: Sequence[Comparison]
) -> pipeline.Job:
    """Return a job of the pairs of each unit that pass a `Sieve`, or a job of one."""
    shared = {"source": candidates.source, "grader": grader, "sieve": sieve}
    stage = stage_for(comparisons)
    return pipeline.map(find_pairs, candidates.units, shared=shared, cost=candidates.costs, **stage)


def find_pairs(unit: Unit, *, source: PairIndex, grader: Grader, sieve: Sieve) -> Scored:
    """Keep the pairs of one unit that pass."""
    left, right = source.rows(unit)
    pipeline.count(pairs=len(left))
    screened = Scored.unweighed(left, right, grader.screen(left, right))
    hopeful = screened.sifted(sieve._replace(with_grades=True))
    grader.settle(hopeful.grades, hopeful.left, hopeful.right)
    return hopeful.sifted(sieve)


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


def stage_for(comparisons: Sequence[Comparison]) -> dict[str, Any]:
    """Return the options of a stage that scores pairs."""
    return {"name": "linkage_match", "releases_gil": is_compiled(comparisons)}
