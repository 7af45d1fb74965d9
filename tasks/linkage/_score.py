"""`score`: the pairs to which a learned model gives a high enough probability."""

import os
from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from shoal import pipeline
from shoal.tasks.linkage import checks
from shoal.tasks.linkage.blocking.pairs import Candidates, Unit, plan_pairs
from shoal.tasks.linkage.blocking.rules import as_rules
from shoal.tasks.linkage.encoding.tables import Size
from shoal.tasks.linkage.files import Table, open_tables
from shoal.tasks.linkage.model.fellegi_sunter import Model, to_probability, to_weight
from shoal.tasks.linkage.parquet import stream
from shoal.tasks.linkage.scoring import (
    MOST_PAIRS,
    Pairs,
    Scored,
    among_rivals,
    check_kept,
    find_pairs,
    gathered,
    limit_for,
    scoring,
    stage_for,
)

_FILE_ROWS = 1 << 20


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

    Notes
    -----
    The tables must fit in the driver's memory. If the model has a `shape`, so must the pairs, even
    with `out`.
    """
    tables = open_tables(left, right, id)
    checks.check_model(model)
    floor = to_weight(checks.checked_threshold(threshold))
    ids = checks.record_ids(tables, id)
    rules = model.settings.blocking if blocking is None else as_rules(blocking)
    grader, limit = checks.grader_for(model, tables), limit_for(model, floor)
    candidates = plan_pairs(rules, tables, max_pairs)
    if out is not None and not model.shape:
        shared = {"source": candidates.source, "grader": grader, **limit}
        stage = stage_for(model.settings.comparisons)
        job = stream(
            _columns, candidates, out, ids=ids, names=["probability"], shared=shared, **stage
        )
        return job.with_facts(**candidates.facts)
    check_kept(candidates.facts["pairs"], threshold)
    scored = scoring(candidates, grader, limit, model.settings.comparisons)
    job = scored.then(partial(_reaching, model=model, size=tables.size, floor=floor))
    finish = partial(Pairs.named, ids=ids) if out is None else partial(_write, out=out, ids=ids)
    return job.then(finish).with_facts(**candidates.facts)


def _reaching(parts: list[Scored], *, model: Model, size: Size, floor: float) -> Pairs:
    left, right, weights, *_ = gathered(parts)
    weights = among_rivals(left, right, weights, model, size)
    kept = weights >= floor
    return Pairs.of(left[kept], right[kept], weights[kept], size.single)


def _write(pairs: Pairs, *, out: Any, ids: list[pd.Index]) -> pipeline.Job:
    units: list[Unit] = [(at,) for at in range(0, len(pairs.left) or 1, _FILE_ROWS)]
    files, shared = Candidates(None, units, [1] * len(units), {}), {"pairs": pairs}
    return stream(_some, files, out, ids=ids, names=["probability"], shared=shared)


def _some(unit: Unit, *, pairs: Pairs) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    left, right, probability = (each[unit[0] :][:_FILE_ROWS] for each in pairs)
    return left, right, [probability]


def _columns(unit: Unit, **shared: Any) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    left, right, weights, *_ = find_pairs(unit, **shared)
    if shared["source"].single:
        left, right = right, left
    return left, right, [to_probability(weights)]
