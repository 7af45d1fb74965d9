"""Preconditioned conjugate gradients, a row at a time.

The kernels take four entries and one cache line of factors at a time. That fits the registers of
any processor, at any width. They are compiled for each width, a multiple of 16, because loops of
known length are an eighth faster.
"""

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks._jit.intrinsics import prefetch
from shoal.tasks._jit.vectors import (
    Lanes,
    element,
    four_sums,
    lane_count,
    lanes_of,
    load,
    multiply_add,
    scale,
    scale_add,
    store,
    total,
    zeros,
)

#: How many entries ahead factors are fetched.
AHEAD = 16
#: Entries whose factors stay in the first-level cache between their two uses in a pass.
_PANEL = 32
#: A row with more entries than this pushes its own factors out of the cache between passes.
_CACHED_ENTRIES = 512
_FOUR = lanes_of(4)

#: The elements in a row of factors, and in a cache line.
Sizes = tuple[Lanes, Lanes]


@kernel(allocates=False)
def improve_rows(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    fixed: np.ndarray,
    inverse: np.ndarray,
    inverse_rows: np.ndarray,
    residuals: np.ndarray,
    solved: np.ndarray,
    vectors: np.ndarray,
    offsets: np.ndarray,
    per_entry: np.ndarray,
    steps: int,
    tolerance: float,
    sizes: Sizes,
) -> float:
    """Move each row `x` of `solved` towards the solution of `A x = b`, by at most `steps` steps.

    `A` is a matrix that all rows share, plus a term for each of the row's entries. The shared
    matrix's `inverse`, whose rows begin at `inverse_rows`, is the preconditioner. `residuals` holds
    `b - A x` without the entries' terms, and is used up. The rest is room to work in: four
    `vectors`, and `offsets` (zeros) and three of `per_entry`, as long as any row plus `AHEAD + 4`.

    Returns the sum over rows of `x'Ax - 2 b'x + sum(c p)`, plus `x'b` as these were given.
    """
    width, line = lane_count(sizes[0]), sizes[1]
    one, zero = fixed.dtype.type(1), fixed.dtype.type(0)
    descent, direction, shared_product, product = vectors[0], vectors[1], vectors[2], vectors[3]
    surplus, target, weights = per_entry[0], per_entry[1], per_entry[2]
    # As literals, these would each have `_project` compiled once more.
    always, never, origin = np.bool_(True), np.bool_(False), np.intp(0)
    nothing, loss = zeros(fixed, _FOUR), 0.0
    for row in range(len(solved)):
        first, count = starts[row], starts[row + 1] - starts[row]
        stop = (count + 3) & -4  # The last four are filled up with entries of no weight.
        for at in range(min(stop + AHEAD, len(columns) - first)):
            offsets[at] = element(columns, first + at) * width
        store(surplus, count, nothing)
        store(target, count, nothing)
        for at in range(count):
            value = element(values, first + at)
            surplus[at], target[at] = abs(value) - one, max(value, zero)

        x, residual = solved[row], residuals[row]
        loss -= _dot(x, residual, sizes)
        for start in range(0, stop, _PANEL):
            end, terms = min(start + _PANEL, stop), nothing
            _project(weights, fixed, offsets, start, end, x, always, sizes)
            for at in range(start, end, 4):
                wanted = load(target, at, _FOUR)
                minus_scores = scale(-one, load(weights, at, _FOUR))
                error = multiply_add(load(surplus, at, _FOUR), minus_scores, wanted)
                store(weights, at, error)
                # c (p - score)**2 - score**2, which is c p - score (c p + error).
                both = scale_add(one, wanted, error)
                terms = scale_add(one, multiply_add(minus_scores, both, wanted), terms)
            _combine(residual, fixed, offsets, weights, start, end, sizes)
            loss += total(terms)

        previous, enough, uncached = one, 0.0, count > _CACHED_ENTRIES
        for step in range(steps):
            _project(descent, inverse, inverse_rows, origin, width, residual, never, sizes)
            remaining = _dot(residual, descent, sizes)
            if step == 0:
                enough = remaining * tolerance * tolerance
            if remaining <= enough:
                break
            kept = remaining / previous if step else zero
            for at in range(0, width, lane_count(line)):
                _update(direction, at, kept, direction, descent, line)
                # The shared matrix times `descent` is the residual, which saves a dense product.
                _update(shared_product, at, kept, shared_product, residual, line)
                store(product, at, load(shared_product, at, line))
            terms = nothing
            for start in range(0, stop, _PANEL):
                end = min(start + _PANEL, stop)
                _project(weights, fixed, offsets, start, end, direction, uncached, sizes)
                for at in range(start, end, 4):
                    scores = load(weights, at, _FOUR)
                    weighted = multiply_add(load(surplus, at, _FOUR), scores, nothing)
                    store(weights, at, weighted)
                    terms = multiply_add(weighted, scores, terms)
                if step + 1 < steps:  # Nothing reads the last residual.
                    _combine(product, fixed, offsets, weights, start, end, sizes)
            curvature = total(terms) + _dot(direction, shared_product, sizes)
            if curvature <= 0:
                break
            length, previous = remaining / curvature, remaining
            for at in range(0, width, lane_count(line)):
                _update(x, at, length, direction, x, line)
                _update(residual, at, -length, product, residual, line)
            loss -= length * remaining
    return loss


@kernel(allocates=False)
def _project(
    scores: np.ndarray,
    matrix: np.ndarray,
    offsets: np.ndarray,
    first: int,
    stop: int,
    vector: np.ndarray,
    fetch: bool,
    sizes: Sizes,
) -> None:
    """Set each score to the dot product of `vector` and the matrix's row at that offset."""
    width, line = lane_count(sizes[0]), sizes[1]
    for at in range(first, stop, 4):
        i, j, k, m = _four(offsets, at)
        a = b = c = d = zeros(matrix, line)
        for column in range(0, width, lane_count(line)):
            x = load(vector, column, line)
            a = multiply_add(load(matrix, i + column, line), x, a)
            b = multiply_add(load(matrix, j + column, line), x, b)
            c = multiply_add(load(matrix, k + column, line), x, c)
            d = multiply_add(load(matrix, m + column, line), x, d)
            if fetch:
                for coming in range(AHEAD, AHEAD + 4):
                    prefetch(matrix, element(offsets, at + coming) + column)
        store(scores, at, four_sums(a, b, c, d))


@kernel(allocates=False)
def _combine(
    vector: np.ndarray,
    matrix: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
    first: int,
    stop: int,
    sizes: Sizes,
) -> None:
    """Add to `vector` the matrix's row at each offset, times its weight."""
    width, line = lane_count(sizes[0]), sizes[1]
    for at in range(first, stop, 4):
        i, j, k, m = _four(offsets, at)
        a, b, c, d = _four(weights, at)
        for column in range(0, width, lane_count(line)):
            x = scale_add(a, load(matrix, i + column, line), load(vector, column, line))
            x = scale_add(b, load(matrix, j + column, line), x)
            x = scale_add(c, load(matrix, k + column, line), x)
            store(vector, column, scale_add(d, load(matrix, m + column, line), x))


@kernel(allocates=False)
def _four(array: np.ndarray, at: int) -> tuple[float, float, float, float]:
    return (
        element(array, at),
        element(array, at + 1),
        element(array, at + 2),
        element(array, at + 3),
    )


@kernel(allocates=False)
def _dot(left: np.ndarray, right: np.ndarray, sizes: Sizes) -> float:
    width, line = lane_count(sizes[0]), sizes[1]
    sums = zeros(left, line)
    for at in range(0, width, lane_count(line)):
        sums = multiply_add(load(left, at, line), load(right, at, line), sums)
    return total(sums)


@kernel(allocates=False)
def _update(
    result: np.ndarray, at: int, number: float, scaled: np.ndarray, added: np.ndarray, line: Lanes
) -> None:
    store(result, at, scale_add(number, load(scaled, at, line), load(added, at, line)))
