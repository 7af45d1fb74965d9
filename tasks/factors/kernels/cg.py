"""Preconditioned conjugate gradients, a row at a time.

The kernels take four entries at a time, and loads are what limits them. So as much of those rows as
the registers can hold is loaded once for both its uses, and the rest a cache line at a time. They
are compiled for each width, a multiple of 16.
"""

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks._jit.intrinsics import prefetch
from shoal.tasks._jit.vectors import (
    Lanes,
    element,
    four_sums,
    lane,
    lane_count,
    lanes_of,
    load,
    multiply_add,
    partial_dots,
    register_bytes,
    scale,
    scale_add,
    store,
    total,
    zeros,
)

#: How many entries ahead factors are fetched, at a width of up to 64. Wider rows need fewer.
AHEAD = 48
#: While a row is worked on, up to so many elements of the next rows' factors are fetched.
_REACH = 1 << 15
#: A row with more entries than this pushes its own factors out of the cache between passes.
_CACHED_ENTRIES = 512
_FOUR = lanes_of(4)

#: The elements in a row of factors, in a cache line, and in the part of a row that registers hold.
Sizes = tuple[Lanes, Lanes, Lanes]


def sizes_of(width: int, itemsize: int) -> Sizes:
    line = 64 // itemsize
    held = min(width, 4 * line) if register_bytes() == 64 else line
    return lanes_of(width), lanes_of(line), lanes_of(held)


@kernel(allocates=False)
def improve_rows(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    fixed: np.ndarray,
    inverse: np.ndarray,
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
    matrix's `inverse` is the preconditioner. `residuals` holds `b - A x` without the entries'
    terms, and is used up. The rest is room to work in: four `vectors`, and `offsets` (zeros) and
    two of `per_entry`, as long as any row plus `AHEAD + 4`.

    Returns the sum over rows of `x'Ax - 2 b'x + sum(c p)`, plus `x'b` as these were given.
    """
    width, line = lane_count(sizes[0]), sizes[1]
    one, zero = fixed.dtype.type(1), fixed.dtype.type(0)
    descent, direction, shared_product, change = vectors[0], vectors[1], vectors[2], vectors[3]
    surplus, target = per_entry[0], per_entry[1]
    always = np.bool_(True)  # As a literal, it would have `_sweep` compiled once more.
    nothing, loss, fetched = zeros(fixed, _FOUR), 0.0, starts[0]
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
        entries, later = (fixed, offsets, surplus, target, stop), first + count
        fetched, reach = max(fetched, later), min(later + _REACH // width, len(columns) - 1)
        loss -= _dot(x, residual, sizes)
        loss += _sweep(residual, x, entries, one, always, always, (columns, fetched, reach), sizes)

        previous, enough, uncached = one, 0.0, count > _CACHED_ENTRIES
        for step in range(steps):
            _multiply(descent, inverse, residual, sizes)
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
                store(change, at, scale(-one, load(shared_product, at, line)))
            adds, coming = step + 1 < steps, (columns, fetched, reach)  # No last residual is read.
            curvature = _sweep(change, direction, entries, zero, adds, uncached, coming, sizes)
            curvature += _dot(direction, shared_product, sizes)
            fetched = fetched if uncached else min(fetched + (stop >> 1), reach)
            if curvature <= 0:
                break
            length, previous = remaining / curvature, remaining
            for at in range(0, width, lane_count(line)):
                _update(x, at, length, direction, x, line)
                _update(residual, at, length, change, residual, line)
            loss -= length * remaining
    return loss


@kernel(allocates=False)
def _sweep(
    result: np.ndarray,
    vector: np.ndarray,
    entries: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int],
    aim: float,
    adds: bool,
    uncached: bool,
    coming: tuple[np.ndarray, int, int],
    sizes: Sizes,
) -> float:
    """Score a row's entries against `vector`, and return the sum of `c (p - score)**2 - score**2`.

    Each preference `p` is multiplied by `aim`, which is 0 or 1. If it `adds`, `result` gains each
    entry's factors times its error, `c p - (c - 1) score`. Unless these factors are `uncached`, it
    has time to fetch those of the `coming` columns: one for two entries, between two places.
    """
    matrix, offsets, surplus, target, stop = entries
    columns, fetched, reach = coming
    width, line, held = lane_count(sizes[0]), sizes[1], sizes[2]
    terms, start, sums = zeros(matrix, _FOUR), load(vector, 0, held), load(result, 0, held)
    lead = max(AHEAD * 64 // max(width, 64), 4)
    for at in range(0, stop, 4):
        i, j, k, m = _four(offsets, at)
        for column in range(0, width, lane_count(line)):
            if uncached:
                for ahead in range(lead, lead + 4):
                    prefetch(matrix, element(offsets, at + ahead) + column)
            else:
                for ahead in range(2):
                    entry = min(fetched + (at >> 1) + ahead, reach)
                    prefetch(matrix, element(columns, entry) * width + column)
        p, q = load(matrix, i, held), load(matrix, j, held)
        r, s = load(matrix, k, held), load(matrix, m, held)
        a, b = partial_dots(p, start, line), partial_dots(q, start, line)
        c, d = partial_dots(r, start, line), partial_dots(s, start, line)
        for column in range(lane_count(held), width, lane_count(line)):
            x = load(vector, column, line)
            a = multiply_add(load(matrix, i + column, line), x, a)
            b = multiply_add(load(matrix, j + column, line), x, b)
            c = multiply_add(load(matrix, k + column, line), x, c)
            d = multiply_add(load(matrix, m + column, line), x, d)
        minus_scores, wanted = scale(-1, four_sums(a, b, c, d)), scale(aim, load(target, at, _FOUR))
        errors = multiply_add(load(surplus, at, _FOUR), minus_scores, wanted)
        # The term is also c p - score (c p + error).
        both = scale_add(1, wanted, errors)
        terms = scale_add(1, multiply_add(minus_scores, both, wanted), terms)
        if adds:
            e = lane(errors, 0), lane(errors, 1), lane(errors, 2), lane(errors, 3)
            sums = scale_add(e[1], q, scale_add(e[0], p, sums))
            sums = scale_add(e[3], s, scale_add(e[2], r, sums))
            _add_unheld(result, matrix, (i, j, k, m), e, sizes)
    store(result, 0, sums)
    return total(terms)


@kernel(allocates=False)
def _multiply(result: np.ndarray, symmetric: np.ndarray, vector: np.ndarray, sizes: Sizes) -> None:
    width, line, held = lane_count(sizes[0]), sizes[1], sizes[2]
    even = odd = zeros(symmetric, held)
    for column in range(lane_count(held), width, lane_count(line)):
        store(result, column, zeros(symmetric, line))
    for at in range(0, width, 4):
        i, j, k, m = at * width, (at + 1) * width, (at + 2) * width, (at + 3) * width
        e = _four(vector, at)
        even = scale_add(e[0], load(symmetric, i, held), even)
        odd = scale_add(e[1], load(symmetric, j, held), odd)
        even = scale_add(e[2], load(symmetric, k, held), even)
        odd = scale_add(e[3], load(symmetric, m, held), odd)
        _add_unheld(result, symmetric, (i, j, k, m), e, sizes)
    store(result, 0, scale_add(1, even, odd))


@kernel(allocates=False)
def _add_unheld(
    result: np.ndarray,
    matrix: np.ndarray,
    rows: tuple[int, int, int, int],
    weights: tuple[float, float, float, float],
    sizes: Sizes,
) -> None:
    """Add four weighted rows to `result`, beyond the part that is held."""
    width, line = lane_count(sizes[0]), sizes[1]
    for column in range(lane_count(sizes[2]), width, lane_count(line)):
        x = scale_add(weights[0], load(matrix, rows[0] + column, line), load(result, column, line))
        x = scale_add(weights[1], load(matrix, rows[1] + column, line), x)
        x = scale_add(weights[2], load(matrix, rows[2] + column, line), x)
        store(result, column, scale_add(weights[3], load(matrix, rows[3] + column, line), x))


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
