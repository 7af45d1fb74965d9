"""Recommendations and neighbours as tables, with a row for each."""

from typing import Any

import numpy as np
import pandas as pd

from shoal import pipeline
from shoal.pipeline import Job
from shoal.tasks.factors.kernels.arrays import Rows
from shoal.tasks.factors.model import Side
from shoal.tasks.factors.recommend import job, popular
from shoal.tasks.factors.recommend.audience import Audience

#: A batch becomes a file, so these are larger than those that only rank.
_BATCHES, _LEAST_USERS, _MOST_ROWS = 64, 2048, 1 << 20


def table_job(
    audience: Audience,
    popularity: popular.Popularity,
    *,
    n: int,
    filter_seen: bool,
    allowed: np.ndarray | None,
    marks: bool = True,
) -> Job:
    """Return a job of tables for these users. With `marks`, they have the column `popular`."""
    model, rows = audience.model, audience.rows.reshape(-1)
    size = max(1, min(max(len(rows) // _BATCHES, _LEAST_USERS), _MOST_ROWS // n))
    terms: Any = {"n": n, "seen": model.seen if filter_seen else None, "allowed": allowed}
    shared = job.shared_for(rows, model.users.factors, model.items.factors, **terms)
    fallback = (popularity.shares, allowed) if audience.is_popular.any() else None
    ids = pd.Index(audience.ids.reshape(-1)), model.items.known
    return pipeline.map_batches(
        _table_of_batch,
        np.column_stack([np.arange(len(rows)), rows]),
        batch_size=size,
        shared={"ids": ids, "fallback": fallback, "marks": marks, **shared},
        name="factors_recommend",
        releases_gil=True,
    )


def as_table(
    askers: pd.Index,
    found: tuple[np.ndarray, np.ndarray],
    items: pd.Index,
    is_popular: np.ndarray | None = None,
) -> pd.DataFrame:
    """Return the positions and scores that were `found` for some users, without their padding."""
    positions, scores = found
    users, ranks = np.nonzero(positions != job.NO_ITEM)
    columns = {
        "user": askers[users],
        "rank": ranks + 1,
        "item": items[positions[users, ranks]],
        "score": scores[users, ranks],
    }
    if is_popular is not None:
        columns["popular"] = is_popular[users]
    return pd.DataFrame(columns, copy=False)


def neighbours_table(askers: pd.Index, found: tuple[Any, Any], side: Side) -> pd.DataFrame:
    """Return what `queries.nearest` found for these ids."""
    table = as_table(askers, found, side.known)
    return table.set_axis([side.kind, "rank", "neighbour", "similarity"], axis="columns")


def _table_of_batch(
    batch: np.ndarray, *, ids: Any, fallback: Any, marks: bool, seen: Rows | None, **shared: Any
) -> pd.DataFrame:
    places, rows = batch.T.copy()
    count, is_popular = len(shared["users"]), popular.lack_taste(shared["users"], rows)
    own = job.rank_many(rows[~is_popular], seen=seen, **shared)
    found = job.spread(own, ~is_popular)
    if is_popular.any():
        shares, allowed = fallback
        terms = {"n": shared["n"], "seen": seen, "allowed": allowed}
        popular.fill(found, rows, is_popular, shares, count, **terms)
    return as_table(ids[0][places], found, ids[1], is_popular if marks else None)
