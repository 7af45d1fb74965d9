"""The most liked items, for users of whose taste a model knows nothing."""

from functools import cached_property
from typing import Any

import numpy as np

from shoal.tasks.factors.data.on_disk import windows
from shoal.tasks.factors.kernels.arrays import Rows
from shoal.tasks.factors.model import Model
from shoal.tasks.factors.recommend import job


class Popularity:
    """Counts a model's likes when they are first needed, since that reads all its interactions."""

    def __init__(self, model: Model) -> None:
        self._seen, self._shape, self._dtype = model.seen, model.shape, model.settings.dtype

    @cached_property
    def shares(self) -> np.ndarray:
        """The share of the users who like each item, as a column of one factor."""
        users, items = self._shape
        return (count_likes(self._seen, items)[1] / users).astype(self._dtype)[:, None]


def count_likes(seen: Rows, item_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return how many likes each user has given, and how many each item has had."""
    before, of_items = np.zeros(len(seen.starts), np.int64), np.zeros(item_count, np.int64)
    first = total = 0
    for columns, values in zip(windows(seen.columns, 8), windows(seen.values, 8), strict=True):
        is_like = values > 0
        np.add.at(of_items, columns[is_like], 1)
        running, stop = total + np.cumsum(is_like), first + len(values)
        ending = slice(*np.searchsorted(seen.starts, [first, stop], "right"))
        before[ending] = running[seen.starts[ending] - first - 1]
        first, total = stop, running[-1]
    return np.diff(before), of_items


def lack_taste(users: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Mark the rows that are beyond the users' factors, or whose factors are all zero."""
    if len(rows) > len(users) // 8:  # Picking so many would copy the factors.
        return np.append(~users.any(axis=1), True)[np.minimum(rows, len(users))]
    return (rows >= len(users)) | ~users.take(rows, axis=0, mode="clip").any(axis=1)


def fill(
    found: tuple[np.ndarray, np.ndarray],
    rows: np.ndarray,
    is_popular: np.ndarray,
    shares: np.ndarray,
    user_count: int,
    *,
    seen: Rows | None,
    **terms: Any,
) -> None:
    """Put the most liked items that are left in the marked rows of the lists that were `found`.

    `terms` are the other keywords of `job.shared_for`.
    """
    ones = np.broadcast_to(np.ones(1, shares.dtype), (user_count, 1))

    def ranked(own: np.ndarray, seen: Rows | None) -> tuple[np.ndarray, np.ndarray]:
        return job.rank_many(own, **job.shared_for(own, ones, shares, seen=seen, **terms))

    if (is_new := rows >= user_count).any():  # They have seen nothing, so one list serves all.
        found[0][is_new], found[1][is_new] = ranked(np.zeros(1, np.int64), None)
    if (is_known := is_popular & ~is_new).any():
        found[0][is_known], found[1][is_known] = ranked(rows[is_known], seen)
