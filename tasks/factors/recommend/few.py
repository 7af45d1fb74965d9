"""Ranking for a few vectors, one by one, which spares them all that a batch must prepare."""

from functools import cache
from typing import Any

import numpy as np

from shoal.tasks._jit import frozen, warm_up
from shoal.tasks._jit.vectors import lanes_of, register_bytes
from shoal.tasks.factors.kernels import one
from shoal.tasks.factors.recommend.job import NO_ITEM

#: For more vectors than this, a batch is quicker.
MOST = 12
_ANY = np.zeros(0, bool)
NOTHING = np.zeros(0, np.int32)


def best(
    vectors: np.ndarray,
    items: np.ndarray,
    seen: list[np.ndarray],
    allowed: np.ndarray | None,
    n: int,
    *,
    by_cosine: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Return what `job.rank` gives. With `by_cosine`, it is as for the items' directions."""
    factors, dtype, count = items.shape[1], items.dtype, len(vectors)
    blank, rounding, lanes = _constants(factors, dtype)
    room, sums, items = blank.copy(), np.empty((2, one.PANEL), dtype), frozen(items)
    found, scores = np.empty((count, n), np.int64), np.empty((count, n), dtype)
    allowed = _ANY if allowed is None else allowed
    for vector, own, heap, of_heap in zip(vectors, seen, found, scores, strict=True):
        room[0, :factors], heap[:], of_heap[:] = vector, NO_ITEM, -np.inf
        one.keep_best_of_one(
            room, items, frozen(own), allowed, by_cosine, rounding, heap, of_heap, sums, lanes
        )
        order = np.lexsort((heap, -of_heap))
        heap[:], of_heap[:] = heap[order], of_heap[order]
    scores[found == NO_ITEM] = np.nan
    return found, scores


def directions_of(factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows with a length of 1, and which of them have any length."""
    directions, has_one = np.empty(factors.shape, factors.dtype), np.empty(len(factors), bool)
    one.find_directions(directions, has_one, frozen(factors))
    return directions, has_one


@warm_up
def warm_few() -> None:
    items = np.ones((1, 1), np.float32)
    best(directions_of(items)[0], items, [NOTHING], None, 1)


@cache
def _constants(factors: int, dtype: np.dtype) -> tuple[np.ndarray, float, Any]:
    lanes = register_bytes() // dtype.itemsize
    blank = np.zeros((3, -(-factors // lanes) * lanes), dtype)
    blank[1, :factors] = 1
    return blank, 4 * (factors + 4) * float(np.finfo(dtype).eps), lanes_of(lanes)
