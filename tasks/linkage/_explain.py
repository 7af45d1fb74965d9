"""`explain`: how a pair comes to its probability."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from shoal._errors import InputError
from shoal.pipeline import exact
from shoal.tasks.linkage import checks
from shoal.tasks.linkage.blocking.pairs import plan_pairs
from shoal.tasks.linkage.comparisons.definitions import columns_of, labelled
from shoal.tasks.linkage.comparisons.encoded import Grader
from shoal.tasks.linkage.encoding.tables import Tables
from shoal.tasks.linkage.entities import positions
from shoal.tasks.linkage.files import Table, open_tables
from shoal.tasks.linkage.model.fellegi_sunter import Model, odds_of, to_probability
from shoal.tasks.linkage.model.rivals import WEAKEST
from shoal.tasks.linkage.scoring import among_rivals, gathered, limit_for, scoring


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
        If the model knows of relatives, a row takes off the chance that these are such. If it has
        a `shape`, one takes off what the records' other pairs claim, for which all are scored.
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
    if model.shape:
        lost = _lost_to_rivals(ends, odds.of(grades), model, tables, grader)
        steps["(rivals)"] = [None, None, None, lost]
    index = pd.Index(list(steps), tupleize_cols=False)
    cells = zip(*steps.values(), strict=True)
    by_name = zip(["left", "right", "level", "weight"], cells, strict=True)
    frame = pd.DataFrame({name: exact.series(values) for name, values in by_name}).set_axis(index)
    return frame.assign(probability=to_probability(frame["weight"].cumsum()))


def _lost_to_rivals(
    rows: list[int], weight: np.ndarray, model: Model, tables: Tables, grader: Grader
) -> float:
    candidates = plan_pairs(model.settings.blocking, tables, None)
    job = scoring(candidates, grader, limit_for(model, WEAKEST), model.settings.comparisons)
    left, right, weights, *_ = gathered(job.compute(scheduler="threads", progress=False))
    others = (left != rows[0]) | (right != rows[1])
    left, right = np.append(left[others], rows[0]), np.append(right[others], rows[1])
    weights = np.append(weights[others], weight)
    return among_rivals(left, right, weights, model, tables.size)[-1] - weight[0]
