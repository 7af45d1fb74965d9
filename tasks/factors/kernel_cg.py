"""Kernels that hold a whole row of factors in one vector: conjugate gradients, and the loss.

Each is compiled once for each width of row.
"""

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks._jit.intrinsics import prefetch
from shoal.tasks._jit.vectors import (
    Lanes,
    dot,
    lane_count,
    load,
    per_cache_line,
    scale_add,
    store,
    zeros,
)

_AHEAD = 16
#: A row with more entries than this pushes its own factors out of the cache between passes.
_CACHED_ENTRIES = 1024


@kernel
def improve_rows(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    fixed: np.ndarray,
    base: np.ndarray,
    inverse: np.ndarray,
    pull: np.ndarray,
    solved: np.ndarray,
    scratch: np.ndarray,
    steps: int,
    tolerance: float,
    lanes: Lanes,
) -> None:
    """Move each row of `solved` towards its solution by at most `steps` conjugate gradients.

    A row's matrix is `base` plus a term for each of its entries. `inverse`, the inverse of `base`,
    is the preconditioner. `pull` is added to the right-hand sides, unless it has no rows.
    """
    width, one, zero = lane_count(lanes), fixed.dtype.type(1), fixed.dtype.type(0)
    nothing = zeros(fixed, lanes)
    for row in range(len(solved)):
        first, stop = np.uint64(starts[row]), np.uint64(starts[row + 1])
        # From zero, an empty row ends at exactly zero.
        x = load(solved, row * width, lanes) if stop > first else nothing
        residual = load(pull, row * width, lanes) if len(pull) else nothing
        store(scratch, 0, x)
        residual = scale_add(-one, _multiply(base, scratch, lanes), residual)
        for entry in range(first, stop):
            _fetch_ahead(fixed, columns, entry, lanes)
            y, value = load(fixed, columns[entry] * width, lanes), values[entry]
            residual = scale_add(max(value, zero) - (abs(value) - one) * dot(y, x), y, residual)

        direction = base_direction = nothing
        previous, enough = one, 0.0
        uncached = stop - first > _CACHED_ENTRIES
        for step in range(steps):
            store(scratch, 0, residual)
            descent = _multiply(inverse, scratch, lanes)
            remaining = dot(residual, descent)
            if step == 0:
                enough = remaining * tolerance * tolerance
            if remaining <= enough:
                break
            kept = remaining / previous
            direction = scale_add(kept, direction, descent)
            # base @ descent is the residual, which saves a second dense product.
            product = base_direction = scale_add(kept, base_direction, residual)
            for entry in range(first, stop):
                if uncached:
                    _fetch_ahead(fixed, columns, entry, lanes)
                y = load(fixed, columns[entry] * width, lanes)
                product = scale_add((abs(values[entry]) - one) * dot(y, direction), y, product)
            curvature = dot(direction, product)
            if curvature <= 0:
                break
            x = scale_add(remaining / curvature, direction, x)
            residual = scale_add(-remaining / curvature, product, residual)
            previous = remaining
        store(solved, row * width, x)


@kernel
def stored_loss(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    fixed: np.ndarray,
    solved: np.ndarray,
    lanes: Lanes,
) -> float:
    """Return what these rows' entries add to the loss of a matrix with nothing stored."""
    width, total = lane_count(lanes), 0.0
    for row in range(len(solved)):
        x = load(solved, row * width, lanes)
        for entry in range(starts[row], starts[row + 1]):
            score = np.float64(dot(x, load(fixed, columns[entry] * width, lanes)))
            error = 1.0 - score if values[entry] > 0 else score
            total += abs(values[entry]) * error * error - score * score
    return total


@kernel
def _fetch_ahead(fixed: np.ndarray, columns: np.ndarray, entry: int, lanes: Lanes) -> None:
    width, row = lane_count(lanes), columns[min(entry + _AHEAD, len(columns) - 1)]
    for offset in range(0, width, per_cache_line(fixed)):
        prefetch(fixed, row * width + offset)


@kernel(inline=True)
def _multiply(symmetric: np.ndarray, vector: np.ndarray, lanes: Lanes) -> object:
    width = lane_count(lanes)
    even = odd = zeros(symmetric, lanes)  # Two sums hide each other's latency.
    for row in range(0, width, 2):
        even = scale_add(vector[row], load(symmetric, row * width, lanes), even)
        odd = scale_add(vector[row + 1], load(symmetric, (row + 1) * width, lanes), odd)
    return scale_add(1, even, odd)
