"""The best items for each user."""

from typing import Any, NamedTuple

import numpy as np

from shoal import pipeline
from shoal.pipeline import Job
from shoal.tasks._jit import frozen, kernel

#: Stands for an item's position where a user has too few items left.
NO_ITEM = -1
_SCORES_IN_A_BATCH = 1 << 22


class Recommendations(NamedTuple):
    """Items and their scores, best first: of shape (n,) for one user, and (users, n) for many.

    A model that was fitted on a matrix gives NumPy arrays, with items as column positions. One
    that was fitted on a table gives xarray objects, with the table's ids. Where fewer than n items
    are left, the score is NaN, and the item is -1 among positions and NaN among ids.
    """

    items: Any
    scores: Any


class Seen(NamedTuple):
    """Which items each user has an entry for, in compressed rows."""

    starts: np.ndarray
    columns: np.ndarray


def batch_size(item_count: int) -> int:
    """Return how many users are scored at a time."""
    return int(np.clip(_SCORES_IN_A_BATCH // item_count, 16, 1024))


def rank(
    users: np.ndarray, user_factors: np.ndarray, item_factors: np.ndarray, seen: Seen | None, n: int
) -> Job:
    """Return the job that runs `rank_batch` for many users."""
    return pipeline.map_batches(
        rank_batch,
        users,
        batch_size=batch_size(len(item_factors)),
        shared={"user_factors": user_factors, "item_factors": item_factors, "seen": seen, "n": n},
        name="factors_recommend",
        releases_gil=True,
    )


def rank_batch(
    users: np.ndarray,
    *,
    user_factors: np.ndarray,
    item_factors: np.ndarray,
    seen: Seen | None,
    n: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions and scores of each user's best n items. Ties go to the earlier item."""
    scores = user_factors[users] @ item_factors.T
    if seen is not None:
        _hide(scores, frozen(users), frozen(seen.starts), frozen(seen.columns))
    best_items = np.full((len(users), n), NO_ITEM, np.int64)
    best_scores = np.full((len(users), n), -np.inf, scores.dtype)
    _select(scores, best_items, best_scores)
    order = np.lexsort((best_items, -best_scores))
    best_scores[best_items == NO_ITEM] = np.nan
    return np.take_along_axis(best_items, order, 1), np.take_along_axis(best_scores, order, 1)


@kernel
def _hide(scores: np.ndarray, users: np.ndarray, starts: np.ndarray, columns: np.ndarray) -> None:
    for row in range(len(users)):
        for entry in range(starts[users[row]], starts[users[row] + 1]):
            scores[row, columns[entry]] = -np.inf


@kernel
def _select(scores: np.ndarray, best_items: np.ndarray, best_scores: np.ndarray) -> None:
    """Keep each row's best items in a heap whose root is the worst of them."""
    n = best_items.shape[1]
    for row in range(len(scores)):
        items, kept = best_items[row], best_scores[row]
        worst = kept[0]
        for item in range(scores.shape[1]):
            score = scores[row, item]
            if not score > worst:
                continue
            slot = 0
            while 2 * slot + 1 < n:
                child, other = 2 * slot + 1, min(2 * slot + 2, n - 1)
                if (kept[other], -items[other]) < (kept[child], -items[child]):
                    child = other
                if kept[child] >= score:
                    break
                items[slot], kept[slot] = items[child], kept[child]
                slot = child
            items[slot], kept[slot] = item, score
            worst = kept[0]
