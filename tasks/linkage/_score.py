"""`score` and `explain`: what a learned model says of pairs."""

import os
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from shoal import pipeline
from shoal._errors import InputError
from shoal.pipeline import exact
from shoal.tasks.linkage import checks
from shoal.tasks.linkage._compare import MOST_PAIRS_IN_MEMORY, is_compiled
from shoal.tasks.linkage.blocking.pairs import PairIndex, Unit, plan_pairs
from shoal.tasks.linkage.blocking.rules import as_rules
from shoal.tasks.linkage.comparisons.definitions import columns_of, labelled
from shoal.tasks.linkage.comparisons.encoded import Grader
from shoal.tasks.linkage.entities import positions
from shoal.tasks.linkage.files import Table, open_tables
from shoal.tasks.linkage.model.fellegi_sunter import Model, Odds, odds_of, to_probability, to_weight
from shoal.tasks.linkage.parquet import stream

MOST_PAIRS = 1_000_000_000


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

    def reaching(self, odds: Odds, floor: float, with_grades: bool = True) -> "Scored":
        """Keep the pairs whose log2 odds reach `floor`, or would if all went their way."""
        weights = odds.of(self.grades)
        kept = np.flatnonzero(weights >= floor)
        left, right, weights = (each.take(kept) for each in (self.left, self.right, weights))
        grades = self.grades[: len(self.grades) * with_grades].take(kept, axis=1)
        return Scored(left, right, weights, grades, self.compared)


def score(
    left: Table,
    right: Table | None = None,
    *,
    model: Model,
    id: Hashable = None,
    blocking: Any = None,
    threshold: float = 0.5,
    out: str | os.PathLike[str] | None = None,
    max_pairs: int | None = MOST_PAIRS,
) -> pipeline.Job:
    """Find the pairs to which a model gives at least the probability `threshold`.

    Parameters
    ----------
    left, right, id, threshold, max_pairs
        As for `link`.
    model
        From a result of `link`, or from `Model.load`.
    blocking
        Rules in place of the model's own.
    out
        A folder to which the workers write Parquet files, as for `compare`.

    Returns
    -------
    Job
        Of a DataFrame of `left`, `right` and `probability`. With `out`, of its `path` and `rows`.
    """
    tables = open_tables(left, right, id)
    checks.check_model(model)
    floor = to_weight(checks.checked_threshold(threshold))
    ids = checks.record_ids(tables, id)
    rules = model.settings.blocking if blocking is None else as_rules(blocking)
    grader = checks.grader_for(model, tables)
    candidates = plan_pairs(rules, tables, max_pairs)
    shared = {"source": candidates.source, "grader": grader, "odds": odds_of(model), "floor": floor}
    stage: Any = {"name": "linkage_match", "releases_gil": is_compiled(model.settings.comparisons)}
    if out is None:
        check_kept(candidates.facts["pairs"], threshold)
        job = pipeline.map(
            find_pairs, candidates.units, shared=shared, cost=candidates.costs, **stage
        )
        job = job.then(partial(_all_pairs, ids=ids))
    else:
        job = stream(
            _columns, candidates, out, ids=ids, names=["probability"], shared=shared, **stage
        )
    return job.with_facts(**candidates.facts)


def explain(
    pair: tuple[Any, Any],
    left: Table,
    right: Table | None = None,
    *,
    model: Model,
    id: Hashable = None,
) -> pd.DataFrame:
    """Show how a pair of records, named by their ids, comes to its probability.

    Returns
    -------
    DataFrame
        A row for the prior and one for each comparison: the `left` and `right` values, their
        `level`, its `weight` in log2 odds, and the `probability` so far. The last is the pair's.
        If the model knows of relatives, a last row takes off the chance that these are such.
    """
    tables = open_tables(left, right, id)
    checks.check_model(model)
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"pair must be two ids, not {pair!r:.60}.")
    ids = checks.record_ids(tables, id)
    rows = [
        positions(pd.Index([name], tupleize_cols=False), side, "pair", table.lower())[0]
        for name, side, table in zip(pair, (ids[0], ids[-1]), tables.names, strict=True)
    ]
    ends = sorted(rows, reverse=True) if tables.single else rows
    grader, odds = checks.grader_for(model, tables), odds_of(model)
    grades = grader.grade(np.array(ends[:1], np.uint32), np.array(ends[1:], np.uint32))
    steps: dict[Hashable, Any] = {"(prior)": [None, None, None, odds.prior]}
    named = labelled(model.settings.comparisons).items()
    for (label, each), field, grade, weights in zip(
        named, grader.fields, grades, odds.weights, strict=True
    ):
        columns = [tables.series(*use) for use in columns_of(each)]
        values = [
            tuple(c[side].iloc[row] for c in columns)
            for side, row in zip((0, -1), ends, strict=True)
        ]
        shown = [value if len(value) > 1 else value[0] for value in values]
        level = [*each.levels[::-1], "missing"][field.levels(grade)[0]]
        steps[label] = [*(shown if ends == rows else shown[::-1]), level, weights[grade[0]]]
    if odds.relatives:
        doubt = odds.of(grades)[0] - odds.against_unrelated(grades)[0]
        steps["(relatives)"] = [None, None, None, doubt]
    index = pd.Index(list(steps), tupleize_cols=False)
    cells = zip(*steps.values(), strict=True)
    by_name = zip(["left", "right", "level", "weight"], cells, strict=True)
    frame = pd.DataFrame({name: exact.series(values) for name, values in by_name}).set_axis(index)
    return frame.assign(probability=to_probability(frame["weight"].cumsum()))


def check_kept(pairs: int, threshold: float) -> None:
    """Refuse a threshold that keeps every pair, if they are too many to hold."""
    if threshold == 0 and pairs > MOST_PAIRS_IN_MEMORY:
        raise InputError(
            f"A threshold of 0 keeps all {pairs:,} pairs, over the limit of "
            f"{MOST_PAIRS_IN_MEMORY:,} in memory. Raise it, or use linkage.score with out=."
        )


def find_pairs(
    unit: Unit,
    *,
    source: PairIndex,
    grader: Grader,
    odds: Odds,
    floor: float,
    with_grades: bool = False,
) -> Scored:
    """Keep the pairs of one unit whose log2 odds reach `floor`."""
    left, right = source.rows(unit)
    pipeline.count(pairs=len(left))
    hopeful = Scored.unweighed(left, right, grader.screen(left, right)).reaching(odds, floor)
    grader.settle(hopeful.grades, hopeful.left, hopeful.right)
    return hopeful.reaching(odds, floor, with_grades)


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


def _all_pairs(parts: list[Scored], *, ids: list[pd.Index]) -> pd.DataFrame:
    return Pairs.of(*gathered(parts)[:3], len(ids) == 1).named(ids)


def _columns(unit: Unit, **shared: Any) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    left, right, weights, *_ = find_pairs(unit, **shared)
    if shared["source"].single:
        left, right = right, left
    return left, right, [to_probability(weights)]
