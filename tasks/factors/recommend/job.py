"""The job that finds the best items for each of many vectors."""

from typing import Any, NamedTuple

import numpy as np

from shoal import pipeline
from shoal.pipeline import Job
from shoal.tasks._jit import aligned, frozen, warm_up
from shoal.tasks._jit.vectors import lanes_of, register_bytes
from shoal.tasks.factors import limits
from shoal.tasks.factors.kernels import top_k
from shoal.tasks.factors.kernels.arrays import Rows

#: Stands for an item's position where a user has too few items left.
NO_ITEM = -1
_BATCH_USERS = 512
#: For fewer users than this, sorting the items takes longer than it saves.
_USERS_TO_SORT_FOR = 64


class Catalogue(NamedTuple):
    """The items' factors, and those of the items that may be chosen."""

    factors: np.ndarray
    candidates: np.ndarray
    #: For each candidate, a length that neither its vector nor a later one's exceeds.
    longest_left: np.ndarray


def best(
    rows: np.ndarray, users: np.ndarray, items: np.ndarray, *, options: dict[str, Any], **terms: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Return the result of `rank`, without a run if there is just one batch and no option."""
    limits.check_lists(len(rows), terms["n"], len(items))
    if len(rows) > _BATCH_USERS or (options and len(rows)):
        return rank(rows, users, items, **terms).compute(**options)
    return _rank_batch(rows, **shared_for(rows, users, items, **terms))


def rank(rows: np.ndarray, users: np.ndarray, items: np.ndarray, **terms: Any) -> Job:
    """Return the job of the positions and scores of the best n items for these rows of `users`.

    `terms` are the keywords of `shared_for`. Ties go to the earlier item. Where too few are left,
    there is `NO_ITEM` and NaN.
    """
    return pipeline.map_batches(
        _rank_batch,
        rows,
        batch_size=_BATCH_USERS,
        shared=shared_for(rows, users, items, **terms),
        name="factors_rank",
        releases_gil=True,
    )


@warm_up
def warm_batch() -> None:
    rows, factors = np.zeros(1, np.int64), np.ones((1, 1), np.float32)
    _rank_batch(rows, **shared_for(rows, factors, factors, n=1, seen=None))


def lengths_of(factors: np.ndarray) -> np.ndarray:
    """Return each row's length, in float64."""
    return np.sqrt(np.einsum("ij,ij->i", factors, factors, dtype=np.float64))


def shared_for(
    rows: np.ndarray,
    users: np.ndarray,
    items: np.ndarray,
    *,
    n: int,
    seen: Rows | None,
    allowed: np.ndarray | None = None,
) -> dict[str, Any]:
    """Return the shared inputs of a job that ranks the `allowed` items, by default all."""
    candidates = np.arange(len(items)) if allowed is None else np.flatnonzero(allowed)
    longest_left = np.full(len(candidates), np.inf)
    if len(rows) >= _USERS_TO_SORT_FOR:
        # With the longest first, good scores come early, and the short cannot reach them.
        lengths = np.nan_to_num(lengths_of(items)[candidates], nan=np.inf)
        order = np.argsort(-lengths, kind="stable")
        rounding = 1 + 4 * (items.shape[1] + 2) * float(np.finfo(items.dtype).eps)
        candidates, longest_left = candidates[order], lengths[order] * rounding
    catalogue = Catalogue(np.ascontiguousarray(items), candidates, longest_left)
    unweighted = seen and seen._replace(values=seen.values[:0])  # Workers have no use for them.
    return {"users": users, "catalogue": catalogue, "seen": unweighted, "n": n}


def rank_many(rows: np.ndarray, **shared: Any) -> tuple[np.ndarray, np.ndarray]:
    """Rank any number of rows here, given what `shared_for` returns."""
    batches = np.array_split(rows, max(1, len(rows) // _BATCH_USERS))
    positions, scores = zip(*(_rank_batch(batch, **shared) for batch in batches), strict=True)
    return np.concatenate(positions), np.concatenate(scores)


def spread(found: tuple[Any, Any], is_ranked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the lists that were `found` in the marked rows, with empty lists in the others."""
    if is_ranked.all():
        return found
    shape = len(is_ranked), found[0].shape[1]
    positions, scores = np.full(shape, NO_ITEM, np.int64), np.full(shape, np.nan, found[1].dtype)
    positions[is_ranked], scores[is_ranked] = found
    return positions, scores


def _rank_batch(
    rows: np.ndarray, *, users: np.ndarray, catalogue: Catalogue, seen: Rows | None, n: int
) -> tuple[np.ndarray, np.ndarray]:
    count, factors, dtype = len(rows), users.shape[1], catalogue.factors.dtype
    lanes = 2 * register_bytes() // dtype.itemsize
    tile_count = -(-count // lanes)
    own = np.zeros((tile_count * lanes, factors), dtype)
    own[:count] = users[rows]
    tiles = aligned((tile_count, factors, lanes), dtype)
    tiles[:] = own.reshape(tile_count, lanes, factors).transpose(0, 2, 1)
    ranges, columns = np.zeros((count, 2), np.int64), np.zeros(0, np.int32)
    if seen is not None:
        ranges[:, 0], ranges[:, 1], columns = seen.starts[rows], seen.starts[rows + 1], seen.columns
    best_items = np.full((count, n), NO_ITEM, np.int64)
    best_scores = np.full((count, n), -np.inf, dtype)
    top_k.keep_best(
        tiles,
        lengths_of(own),
        ranges,
        frozen(columns),
        frozen(catalogue.factors),
        frozen(catalogue.candidates, np.int64),
        frozen(catalogue.longest_left),
        best_items,
        best_scores,
        np.where(np.arange(len(own)) < count, -np.inf, np.inf).astype(dtype),
        aligned((top_k.TILE_ITEMS, lanes), dtype),
        lanes_of(lanes),
    )
    order = np.lexsort((best_items, -best_scores))
    best_scores[best_items == NO_ITEM] = np.nan
    return np.take_along_axis(best_items, order, 1), np.take_along_axis(best_scores, order, 1)
