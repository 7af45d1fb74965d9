"""Exact solves by LDL' factorisation, in register tiles.

The kernels are compiled once for all widths, which must be multiples of 16. Of a symmetric matrix,
only the upper triangle is kept right.
"""

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks._jit.intrinsics import prefetch
from shoal.tasks._jit.vectors import (
    Lanes,
    dot,
    element,
    lane_count,
    load,
    scale,
    scale_add,
    store,
    zeros,
)

#: Rows of factors that are gathered at a time, so that they stay in the first-level cache.
PANEL_ROWS = 32
_TILE_ROWS = 8
_AHEAD = 12


@kernel(allocates=False)
def solve_rows(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    fixed: np.ndarray,
    base: np.ndarray,
    pull: np.ndarray,
    solved: np.ndarray,
    upper: np.ndarray,
    weighted: np.ndarray,
    plain: np.ndarray,
    lanes: Lanes,
) -> float:
    """Solve `A x = b` for each row `x` of `solved`, which starts as zeros.

    A row's matrix is `base` plus a term for each of its entries. `pull` is added to the right-hand
    sides, unless it has no rows. `upper`, `weighted` and `plain` are room to work in: the first has
    one row more than `base`, for the right-hand side, and the others hold a panel or all of `base`.

    Returns the sum over rows of `x'Ax - 2 b'x + sum(c p)`.
    """
    width, step = len(base), lane_count(lanes)
    right_side, last_entry = width * width, len(columns) - 1
    loss = 0.0
    for row in range(len(solved)):
        first, stop = starts[row], starts[row + 1]
        if first == stop and not len(pull):
            continue
        for at in range(0, right_side, step):
            store(upper, at, load(base, at, lanes))
        for at in range(0, width, step):
            start = load(pull, row * width + at, lanes) if len(pull) else zeros(base, lanes)
            store(upper, right_side + at, start)

        for panel_start in range(first, stop, PANEL_ROWS):
            count = min(PANEL_ROWS, stop - panel_start)
            for slot in range(count):
                entry = panel_start + slot
                source = columns[entry] * width
                coming = columns[min(entry + _AHEAD, last_entry)] * width
                surplus, target = abs(values[entry]) - 1.0, max(values[entry], 0.0)
                loss += target
                for at in range(0, width, step):
                    prefetch(fixed, coming + at)
                    y = load(fixed, source + at, lanes)
                    store(plain, slot * width + at, y)
                    store(weighted, slot * width + at, scale(surplus, y))
                    total = load(upper, right_side + at, lanes)
                    store(upper, right_side + at, scale_add(target, y, total))
            _add_products(upper, 0, width, weighted, plain, count, lanes)

        loss -= _eliminate(upper, weighted, plain, lanes)
        # Back substitution. The part of the row that is not solved yet is zero, and adds nothing.
        for pivot in range(width - 1, -1, -1):
            total_so_far = plain[0, pivot]
            for at in range(width - step, (pivot & -step) - 1, -step):
                known = load(solved, row * width + at, lanes)
                total_so_far += dot(load(weighted, pivot * width + at, lanes), known)
            solved[row, pivot] = total_so_far
    return loss


@kernel(allocates=False)
def _eliminate(
    upper: np.ndarray, multipliers: np.ndarray, scaled_right: np.ndarray, lanes: Lanes
) -> float:
    """Reduce a system to `x = scaled_right[0] + strict_upper(multipliers) @ x`. Return `b'x`."""
    width, step = upper.shape[1], lane_count(lanes)
    right_side, explained = width * width, 0.0
    for top in range(0, width, _TILE_ROWS):
        _add_products(upper, top, top + _TILE_ROWS, multipliers, upper, top, lanes)
        for pivot in range(top, top + _TILE_ROWS):
            reciprocal = upper.dtype.type(1) / upper[pivot, pivot]
            right = upper[width, pivot]
            scaled_right[0, pivot] = right * reciprocal
            explained += right * (right * reciprocal)
            for at in range(top & -step, width, step):
                multiplier = scale(-reciprocal, load(upper, pivot * width + at, lanes))
                store(multipliers, pivot * width + at, multiplier)
                total = load(upper, right_side + at, lanes)
                store(upper, right_side + at, scale_add(right, multiplier, total))
                for below in range(pivot + 1, top + _TILE_ROWS):
                    total = load(upper, below * width + at, lanes)
                    total = scale_add(element(upper, pivot * width + below), multiplier, total)
                    store(upper, below * width + at, total)
    return explained


@kernel(allocates=False)
def _add_products(
    upper: np.ndarray,
    first: int,
    stop: int,
    left: np.ndarray,
    right: np.ndarray,
    count: int,
    lanes: Lanes,
) -> None:
    """Add rows `first` to `stop` of `left[:count].T @ right[:count]` to `upper`."""
    width, step = upper.shape[1], lane_count(lanes)
    for top in range(first, stop, _TILE_ROWS):
        for column in range(top & -step, width, step):
            corner = top * width + column
            # Eight named sums stay in registers, where an array of them would not.
            a = load(upper, corner, lanes)
            b = load(upper, corner + width, lanes)
            c = load(upper, corner + 2 * width, lanes)
            d = load(upper, corner + 3 * width, lanes)
            e = load(upper, corner + 4 * width, lanes)
            f = load(upper, corner + 5 * width, lanes)
            g = load(upper, corner + 6 * width, lanes)
            h = load(upper, corner + 7 * width, lanes)
            for row in range(count):
                y, at = load(right, row * width + column, lanes), row * width + top
                a = scale_add(element(left, at), y, a)
                b = scale_add(element(left, at + 1), y, b)
                c = scale_add(element(left, at + 2), y, c)
                d = scale_add(element(left, at + 3), y, d)
                e = scale_add(element(left, at + 4), y, e)
                f = scale_add(element(left, at + 5), y, f)
                g = scale_add(element(left, at + 6), y, g)
                h = scale_add(element(left, at + 7), y, h)
            store(upper, corner, a)
            store(upper, corner + width, b)
            store(upper, corner + 2 * width, c)
            store(upper, corner + 3 * width, d)
            store(upper, corner + 4 * width, e)
            store(upper, corner + 5 * width, f)
            store(upper, corner + 6 * width, g)
            store(upper, corner + 7 * width, h)
