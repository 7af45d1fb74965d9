"""The scores of given pairs of a user and an item."""

from typing import Any

import numpy as np

from shoal._errors import InputError
from shoal.tasks._jit import frozen, warm_up
from shoal.tasks.factors.kernels import one
from shoal.tasks.factors.model import Model
from shoal.tasks.factors.recommend.audience import rows_or_new


def score_pairs(model: Model, users: Any, items: Any) -> Any:
    rows, _ = rows_or_new(model.users, users)
    columns, _ = rows_or_new(model.items, items)
    if rows.ndim and columns.ndim and len(rows) != len(columns):
        raise InputError(
            f"There are {len(rows):,} users and {len(columns):,} items. Give an item for each "
            "user, or a single user or item."
        )
    rows, columns = np.broadcast_arrays(rows, columns)
    scores = _scores(model.users.factors, model.items.factors, rows.ravel(), columns.ravel())
    return scores.reshape(rows.shape)[()]


@warm_up
def warm_pairs() -> None:
    factors, rows = np.ones((1, 1), np.float32), np.zeros(1, np.int64)
    _scores(factors, factors, rows, rows)


def _scores(
    users: np.ndarray, items: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    scores = np.full(len(rows), np.nan, items.dtype)
    places = frozen(rows, np.int64), frozen(columns, np.int64)
    one.score_pairs(scores, frozen(users), frozen(items), *places)
    return scores
