"""Each user's best items, found as they are scored, so that no matrix of scores is ever made.

A vector holds one factor of several users. So every score is summed in the same order, whoever
else is in the call, and the items are read where they lie.
"""

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks._jit.intrinsics import trailing_zeros
from shoal.tasks._jit.vectors import (
    Lanes,
    element,
    lane_count,
    load,
    not_below,
    scale_add,
    store,
    zeros,
)

#: Items that are scored together. Their sums, of two registers each, fill the registers.
TILE_ITEMS = 6
#: Items that stay in the cache while all users are scored against them.
_PANEL = 40 * TILE_ITEMS


@kernel(allocates=False)
def keep_best(
    tiles: np.ndarray,
    user_lengths: np.ndarray,
    seen_ranges: np.ndarray,
    seen_columns: np.ndarray,
    items: np.ndarray,
    candidates: np.ndarray,
    longest_left: np.ndarray,
    best_items: np.ndarray,
    best_scores: np.ndarray,
    worst: np.ndarray,
    scores: np.ndarray,
    lanes: Lanes,
) -> None:
    """Fill a heap for each user, whose root is the worst of that user's best unseen candidates.

    `tiles` has the users' factors, in the shape (tiles, factors, lanes). `worst` has the score at
    each root, and infinity for lanes with no user. No item from `candidates[i]` on has a vector
    longer than `longest_left[i]`. `scores` is room for (`TILE_ITEMS`, lanes).
    """
    step, last = lane_count(lanes), len(candidates) - 1
    for start in range(0, len(candidates), _PANEL):
        for tile in range(len(tiles)):
            first_user, within_reach = tile * step, False
            for user in range(first_user, min(first_user + step, len(best_items))):
                # No score is more than the product of the two lengths.
                within_reach |= not user_lengths[user] * longest_left[start] < worst[user]
            if not within_reach:
                continue
            for at in range(start, min(start + _PANEL, len(candidates)), TILE_ITEMS):
                _score(scores, tiles[tile], items, candidates, at, lanes)
                for slot in range(min(TILE_ITEMS, last + 1 - at)):
                    hits = not_below(
                        load(scores, slot * step, lanes), load(worst, first_user, lanes)
                    )
                    while hits:
                        lane, item = trailing_zeros(hits), candidates[at + slot]
                        hits, user = hits & (hits - 1), first_user + lane
                        if user < len(best_items) and not holds(
                            seen_columns, seen_ranges[user, 0], seen_ranges[user, 1], item
                        ):
                            offer(best_items[user], best_scores[user], item, scores[slot, lane])
                            worst[user] = best_scores[user, 0]


@kernel(allocates=False)
def _score(
    scores: np.ndarray,
    users: np.ndarray,
    items: np.ndarray,
    candidates: np.ndarray,
    at: int,
    lanes: Lanes,
) -> None:
    factors, step, last = items.shape[1], lane_count(lanes), len(candidates) - 1
    i = element(candidates, at) * factors
    j = element(candidates, min(at + 1, last)) * factors
    k = element(candidates, min(at + 2, last)) * factors
    m = element(candidates, min(at + 3, last)) * factors
    n = element(candidates, min(at + 4, last)) * factors
    p = element(candidates, min(at + 5, last)) * factors
    a = b = c = d = e = f = zeros(items, lanes)
    for factor in range(factors):
        x = load(users, factor * step, lanes)
        a = scale_add(element(items, i + factor), x, a)
        b = scale_add(element(items, j + factor), x, b)
        c = scale_add(element(items, k + factor), x, c)
        d = scale_add(element(items, m + factor), x, d)
        e = scale_add(element(items, n + factor), x, e)
        f = scale_add(element(items, p + factor), x, f)
    store(scores, 0, a)
    store(scores, step, b)
    store(scores, 2 * step, c)
    store(scores, 3 * step, d)
    store(scores, 4 * step, e)
    store(scores, 5 * step, f)


@kernel(allocates=False)
def holds(ascending: np.ndarray, first: int, stop: int, item: int) -> bool:
    count = stop - first
    while count > 1:
        half = count >> 1
        first += half * (element(ascending, first + half) <= item)  # No branch to mispredict.
        count -= half
    return count > 0 and element(ascending, first) == item


@kernel(allocates=False)
def offer(items: np.ndarray, scores: np.ndarray, item: int, score: float) -> None:
    """Put an item in place of the heap's root, if it is better. Of equals, the earlier is."""
    if not _is_worse(scores[0], items[0], score, item):
        return
    slot = 0
    while 2 * slot + 1 < len(items):
        child, other = 2 * slot + 1, min(2 * slot + 2, len(items) - 1)
        child += _is_worse(scores[other], items[other], scores[child], items[child])
        if not _is_worse(scores[child], items[child], score, item):
            break
        items[slot], scores[slot] = items[child], scores[child]
        slot = child
    items[slot], scores[slot] = item, score


@kernel(allocates=False)
def _is_worse(score: float, item: int, other_score: float, other_item: int) -> bool:
    return (score < other_score) | ((score == other_score) & (item > other_item))
