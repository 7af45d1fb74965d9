"""Exact solves by LDL' factorisation, in register tiles.

The kernels are compiled once for all widths, which must be multiples of 16. Of a symmetric matrix,
only the upper triangle is kept right.
"""

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks._jit.intrinsics import prefetch
from shoal.tasks._jit.vectors import (
    Lanes,
    element,
    lane_count,
    load,
    multiply_add,
    per_cache_line,
    scale,
    scale_add,
    store,
    total,
    zeros,
)

#: Rows of factors that are gathered at a time, so that they stay in the first-level cache.
PANEL_ROWS = 32
_TILE_ROWS = 4
#: Rows that are eliminated together.
_BAND_ROWS = 8

#: The elements in one register, and in two.
Registers = tuple[Lanes, Lanes]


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
    registers: Registers,
) -> float:
    """Solve `A x = b` for each row `x` of `solved`, which starts as zeros.

    A row's matrix is `base` plus a term for each of its entries. `pull` is added to the right-hand
    sides, unless it has no rows. `upper`, `weighted` and `plain` are room to work in: the first has
    one row more than `base`, for the right-hand side, and the others hold a panel or all of `base`.

    Returns the sum over rows of `x'Ax - 2 b'x + sum(c p)`.
    """
    lanes = registers[0]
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
                source = element(columns, entry) * width
                surplus, target = abs(values[entry]) - 1.0, max(values[entry], 0.0)
                loss += target
                for at in range(0, width, step):
                    y = load(fixed, source + at, lanes)
                    store(plain, slot * width + at, y)
                    store(weighted, slot * width + at, scale(surplus, y))
                    _add_scaled(upper, right_side + at, target, y, lanes)
            fetched = panel_start + count
            for top in range(0, width, _BAND_ROWS):
                # The next panel arrives from memory bit by bit, while this one is multiplied.
                while (fetched - panel_start - count) * width < (top + _BAND_ROWS) * PANEL_ROWS:
                    coming = element(columns, min(fetched, last_entry)) * width
                    for at in range(0, width, per_cache_line(fixed)):
                        prefetch(fixed, coming + at)
                    fetched += 1
                _add_products(upper, top, weighted, plain, count, registers)

        loss -= _eliminate(upper, weighted, plain, registers)
        # Back substitution. The part of the row that is not solved yet is zero, and adds nothing.
        for pivot in range(width - 1, -1, -1):
            sums = zeros(base, lanes)
            for at in range(width - step, (pivot & -step) - 1, -step):
                known = load(solved, row * width + at, lanes)
                sums = multiply_add(load(weighted, pivot * width + at, lanes), known, sums)
            solved[row, pivot] = plain[0, pivot] + total(sums)
    return loss


@kernel(allocates=False)
def _eliminate(
    upper: np.ndarray, multipliers: np.ndarray, scaled_right: np.ndarray, registers: Registers
) -> float:
    """Reduce a system to `x = scaled_right[0] + strict_upper(multipliers) @ x`. Return `b'x`."""
    lanes = registers[0]
    width, step = upper.shape[1], lane_count(lanes)
    right_side, explained = width * width, 0.0
    for top in range(0, width, _BAND_ROWS):
        _add_products(upper, top, multipliers, upper, top, registers)
        for pivot in range(top, top + _BAND_ROWS):
            reciprocal = upper.dtype.type(1) / element(upper, pivot * width + pivot)
            right = element(upper, right_side + pivot)
            scaled_right[0, pivot] = right * reciprocal
            explained += right * (right * reciprocal)
            for at in range(top & -step, width, step):
                multiplier = scale(-reciprocal, load(upper, pivot * width + at, lanes))
                store(multipliers, pivot * width + at, multiplier)
                _add_scaled(upper, right_side + at, right, multiplier, lanes)
            for below in range(pivot + 1, top + _BAND_ROWS):
                number = element(upper, pivot * width + below)
                for at in range(top & -step, width, step):
                    multiplier = load(multipliers, pivot * width + at, lanes)
                    _add_scaled(upper, below * width + at, number, multiplier, lanes)
    return explained


@kernel(allocates=False)
def _add_products(
    upper: np.ndarray,
    first: int,
    left: np.ndarray,
    right: np.ndarray,
    count: int,
    registers: Registers,
) -> None:
    """Add the band of `left[:count].T @ right[:count]` that begins at row `first` to `upper`."""
    width, step = upper.shape[1], lane_count(registers[0])
    for top in range(first, first + _BAND_ROWS, _TILE_ROWS):
        start = top & -step
        # Tiles two registers wide load less for each product. An odd register is left at the start.
        if (width - start) & step:
            _add_tile(upper, top, start, left, right, count, registers[0])
            start += step
        for column in range(start, width, 2 * step):
            _add_tile(upper, top, column, left, right, count, registers[1])


@kernel(inline=True)
def _add_tile(
    upper: np.ndarray,
    top: int,
    column: int,
    left: np.ndarray,
    right: np.ndarray,
    count: int,
    lanes: Lanes,
) -> None:
    width = upper.shape[1]
    corner = top * width + column
    # Named sums stay in registers, where an array of them would not.
    a = load(upper, corner, lanes)
    b = load(upper, corner + width, lanes)
    c = load(upper, corner + 2 * width, lanes)
    d = load(upper, corner + 3 * width, lanes)
    for row in range(count):
        y, at = load(right, row * width + column, lanes), row * width + top
        a = scale_add(element(left, at), y, a)
        b = scale_add(element(left, at + 1), y, b)
        c = scale_add(element(left, at + 2), y, c)
        d = scale_add(element(left, at + 3), y, d)
    store(upper, corner, a)
    store(upper, corner + width, b)
    store(upper, corner + 2 * width, c)
    store(upper, corner + 3 * width, d)


@kernel(allocates=False)
def _add_scaled(array: np.ndarray, at: int, number: float, vector: object, lanes: Lanes) -> None:
    store(array, at, scale_add(number, vector, load(array, at, lanes)))
