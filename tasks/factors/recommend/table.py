"""Recommendations as a table, with a row for each."""

from typing import Any

import numpy as np
import pandas as pd

from shoal import pipeline
from shoal.pipeline import Job
from shoal.tasks.factors.model import Model
from shoal.tasks.factors.recommend import job

#: A batch becomes a file, so these are larger than those that only rank.
_BATCHES, _LEAST_USERS, _MOST_ROWS = 64, 2048, 1 << 20


def table_job(model: Model, rows: np.ndarray, **terms: Any) -> Job:
    """Return a job of tables for these users. `terms` are those of `job.rank`."""
    size = max(1, min(max(len(rows) // _BATCHES, _LEAST_USERS), _MOST_ROWS // terms["n"]))
    shared = job.shared_for(rows, model.users.factors, model.items.factors, **terms)
    return pipeline.map_batches(
        _table_of_batch,
        rows,
        batch_size=size,
        shared={"ids": (model.users.known, model.items.known), **shared},
        name="factors_recommend",
        releases_gil=True,
    )


def as_table(
    rows: np.ndarray, found: tuple[np.ndarray, np.ndarray], ids: tuple[pd.Index, pd.Index]
) -> pd.DataFrame:
    """Return the positions and scores that were `found` for some users, without their padding."""
    positions, scores = found
    users, ranks = np.nonzero(positions != job.NO_ITEM)
    columns = {
        "user": ids[0][rows[users]],
        "rank": ranks + 1,
        "item": ids[1][positions[users, ranks]],
        "score": scores[users, ranks],
    }
    return pd.DataFrame(columns, copy=False)


def _table_of_batch(rows: np.ndarray, *, ids: Any, **shared: Any) -> pd.DataFrame:
    return as_table(rows, job.rank_many(rows, **shared), ids)
