"""The best items for one vector, with the very scores that `top_k` gives it among many.

Those are summed factor by factor, which is slow for one. So a quick sum in any order comes first,
and only an item that is within its rounding of the best so far gets the slow one. Nothing is kept
between calls, since anyone may change the factors.
"""

import math

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks._jit.vectors import (
    Lanes,
    element,
    four_sums,
    lane_count,
    lanes_of,
    load,
    multiply_add,
    scale_add,
    store,
    total,
    zeros,
)
from shoal.tasks.factors.kernels.top_k import holds, offer

#: Items whose quick sums are made together.
PANEL = 256
_ONE = lanes_of(1)
#: Between these, squares of float32 lose nothing to its range.
_TINY, _HUGE = 1e-30, 1e30


@kernel(allocates=False)
def keep_best_of_one(
    vectors: np.ndarray,
    items: np.ndarray,
    seen: np.ndarray,
    allowed: np.ndarray,
    by_cosine: bool,
    rounding: float,
    best_items: np.ndarray,
    best_scores: np.ndarray,
    sums: np.ndarray,
    lanes: Lanes,
) -> None:
    """Fill a heap with the best items that are not `seen`, and are `allowed` unless that is empty.

    `vectors` has three rows of whole lanes, padded with zeros: the vector, a one for each factor,
    and room for an item. Two orders of summing differ by at most `rounding` times the product of
    the lengths. `sums` is room for (2, `PANEL`).
    """
    count, factors = items.shape
    vector, direction, bounds, squares = vectors[0], vectors[2], sums[0], sums[1]
    number, length = items.dtype.type, _length(vector)
    slack, tiny, huge = number(rounding * length), number(_TINY), number(_HUGE)
    # Whole lanes reach past the end of a row, which the last rows cannot allow.
    quick = max(count - (len(vector) - 1) // factors, 0) & -4
    for first in range(0, count, PANEL):
        size = min(PANEL, count - first)
        summed = max(min(size, quick - first), 0)
        _sum_quickly(sums, vectors, items, first, summed, lanes)
        for at in range(summed):
            dot, square = bounds[at], squares[at]
            own = number(math.sqrt(square + tiny))
            bound = dot / own + slack if by_cosine else dot + slack * own + tiny
            is_sure = (square < huge) & ((square * number(rounding) > tiny) | (not by_cosine))
            bounds[at] = bound if is_sure else number(np.inf)
        for at in range(summed, size):
            bounds[at] = np.inf
        worst = best_scores[0]
        for at in range(size):
            if bounds[at] < worst:
                continue
            item = first + at
            if (len(allowed) and not allowed[item]) or holds(seen, np.intp(0), len(seen), item):
                continue
            if not by_cosine:
                offer(best_items, best_scores, item, _score(vector, items[item], factors))
            elif _point(direction, items[item]):
                offer(best_items, best_scores, item, _score(vector, direction, factors))
            worst = best_scores[0]


@kernel(allocates=False)
def find_directions(directions: np.ndarray, has_one: np.ndarray, factors: np.ndarray) -> None:
    """Scale each row to a length of 1. Zeros have no direction, and stay."""
    for row in range(len(factors)):
        has_one[row] = _point(directions[row], factors[row])


@kernel(allocates=False)
def score_pairs(
    scores: np.ndarray, users: np.ndarray, items: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> None:
    """Set each pair's score, unless its row or its column is beyond the factors."""
    for pair in range(len(scores)):
        if rows[pair] < len(users) and columns[pair] < len(items):
            scores[pair] = _score(users[rows[pair]], items[columns[pair]], items.shape[1])


@kernel(allocates=False)
def checksum(words: np.ndarray) -> int:
    """Return a number that changes with any of these 64-bit words, or their order."""
    found, key, half = np.uint64(0), np.uint64(0), np.uint64(32)
    for at in range(len(words)):
        key += np.uint64(0x9E3779B97F4A7C15)
        word = words[at] ^ key
        found += (word & np.uint64(0xFFFFFFFF)) * (word >> half) + word
    return found  # type: ignore[return-value]


@kernel(allocates=False)
def _sum_quickly(
    sums: np.ndarray, vectors: np.ndarray, items: np.ndarray, first: int, count: int, lanes: Lanes
) -> None:
    """Set `sums` to some items' dot products with the vector, and their squared lengths."""
    factors, width, step = items.shape[1], vectors.shape[1], lane_count(lanes)
    whole, nothing = factors & -step, zeros(items, lanes)
    for at in range(0, count, 4):
        row = (first + at) * factors
        a = b = c = d = aa = bb = cc = dd = nothing
        for column in range(0, width, step):
            x = load(vectors, column, lanes)
            p = load(items, row + column, lanes)
            q = load(items, row + factors + column, lanes)
            r = load(items, row + 2 * factors + column, lanes)
            s = load(items, row + 3 * factors + column, lanes)
            if column == whole:
                ones = load(vectors, width + column, lanes)
                p, q = multiply_add(p, ones, nothing), multiply_add(q, ones, nothing)
                r, s = multiply_add(r, ones, nothing), multiply_add(s, ones, nothing)
            a, aa = multiply_add(p, x, a), multiply_add(p, p, aa)
            b, bb = multiply_add(q, x, b), multiply_add(q, q, bb)
            c, cc = multiply_add(r, x, c), multiply_add(r, r, cc)
            d, dd = multiply_add(s, x, d), multiply_add(s, s, dd)
        store(sums, at, four_sums(a, b, c, d))
        store(sums, PANEL + at, four_sums(aa, bb, cc, dd))


@kernel(allocates=False)
def _score(vector: np.ndarray, item: np.ndarray, factors: int) -> float:
    score = zeros(vector, _ONE)
    for factor in range(factors):
        score = scale_add(element(item, factor), load(vector, factor, _ONE), score)
    return total(score)


@kernel(allocates=False)
def _point(direction: np.ndarray, row: np.ndarray) -> bool:
    length = _length(row)
    scale = 1 / length if length > 0 else 0.0
    for factor in range(len(row)):
        direction[factor] = row[factor] * scale
    return length > 0


@kernel(allocates=False)
def _length(row: np.ndarray) -> float:
    square = 0.0
    for factor in range(len(row)):
        square += np.float64(row[factor]) * np.float64(row[factor])
    return math.sqrt(square)
