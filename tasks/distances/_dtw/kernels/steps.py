"""The inner loops of DTW, with a different pair in each lane.

A *panel* holds a sequence a lane, as (row, dimension, lane). Frame distances go to `cost`, as
(column, row, lane). The recurrence then moves `state`, as (row + 1, 3, lane), one column on: the
cheapest total, the cells on its path, and the same count under the mirrored order of ties.
"""

import math
from collections.abc import Callable
from typing import Any

from numba.extending import intrinsic

from shoal.tasks._jit.vectors import register_bytes
from shoal.tasks.distances._dtw.kernels.simd import (
    LANE_BYTES,
    Memory,
    Value,
    Variable,
    loop,
    procedure,
    when,
)

#: What is summed over a frame's dimensions.
PRODUCT, SQUARE, KULLBACK_LEIBLER, JENSEN_SHANNON = range(4)
#: What is then made of the sum.
AS_IT_IS, ANGLE, ROOT, UNEQUAL = range(4)
#: Flags for the orders of ties under which the cells on a path are counted.
AS_GIVEN, MIRRORED = 1, 2
#: Columns are filled in sixes: their sums, in two registers each, just fit AVX2's sixteen.
TOGETHER = 6
#: AVX-512 has room for so many rows of those, which keeps its multipliers from waiting.
_WIDE_ROWS = 2

# Fits of arccos(c) / (pi * sqrt(1 - c)) on [0, 1], exact at 0. The angle is within 4e-8 and 2e-16.
_ARCCOS = {
    32: [0.5, -0.0683074656, 0.0282868872, -0.0156978232, 0.00890846182, -0.00388433734,
         0.000852883914],
    64: [0.5, -0.06830988618379062, 0.028345056908068107, -0.016167855012256583,
         0.010721086547639853, -0.007758589925709692, 0.005943579358745797, -0.004738426315031109,
         0.003888461430034291, -0.0032531875975176845, 0.0027360989068692157,
         -0.0022549946306461128, 0.0017479421227374744, -0.0012076955666897127,
         0.0006999821049019722, -0.00031834884715759194, 0.00010460984442204589,
         -2.1831672394667273e-05, 2.1566063280744355e-06],
}  # fmt: skip
_TINY = 1e-30


def _product(a: list[Value], x: list[Value], total: Value) -> Value:
    return a[0].times_plus(x[0], total)


def _square(a: list[Value], x: list[Value], total: Value) -> Value:
    difference = a[0] - x[0]
    return difference.times_plus(difference, total)


def _kullback_leibler(a: list[Value], x: list[Value], total: Value) -> Value:
    """Each probability is followed by half its logarithm."""
    return (a[0] - x[0]).times_plus(a[1] - x[1], total)


def _jensen_shannon(a: list[Value], x: list[Value], total: Value) -> Value:
    """In this form it is symmetric to the last bit, and exactly 0 for equal frames."""
    mass = a[0] + x[0]
    lean = abs(a[0] - x[0]) / mass.at_least(_TINY)
    more, less = lean + 1, (lean.like(1) - lean).at_least(_TINY)
    entropy = more.times_plus(_log(more), less * _log(less)).at_least(0)
    return (mass * 0.25).times_plus(entropy, total)


def _log(number: Value) -> Value:
    mantissa, exponent = number.split_exponent()
    ratio = (mantissa - 1) / (mantissa + 1)
    series = [2 / (2 * k + 1) for k in range(5 if number.bits == 32 else 10)]
    return exponent.times_plus(math.log(2), ratio * (ratio * ratio).polynomial(series))


def _angle(cosine: Value) -> Value:
    one, half = cosine.like(1), cosine.like(0.5)
    size = abs(cosine).lesser(one)
    past_half = (one - size).sqrt().times_plus(size.polynomial(_ARCCOS[cosine.bits]), -0.5)
    return half + past_half.times_sign_of(cosine)


# For each term: its code, the numbers that it takes from a frame, and the columns it does at once.
_TERMS = {
    PRODUCT: (_product, 1, TOGETHER),
    SQUARE: (_square, 1, TOGETHER),
    KULLBACK_LEIBLER: (_kullback_leibler, 2, 3),
    JENSEN_SHANNON: (_jensen_shannon, 1, 1),
}
_FINISHES: dict[int, Callable[[Value], Value]] = {
    ANGLE: _angle,
    ROOT: Value.sqrt,
    UNEQUAL: lambda total: total.at_most(1),
}


@intrinsic
def sum_terms(
    _: Any,
    term: Any,
    paired: Any,
    cost: Any,
    panel: Any,
    source: Any,
    offsets: Any,
    columns: Any,
    rows: Any,
    first_row: Any,
    dim: Any,
) -> Any:
    """Fill `cost` for `rows` rows of the panel, and the columns at `offsets` in `source`.

    A column is one frame for all lanes or, if `paired`, a row of a second panel. `offsets` and
    `cost` must go on to a multiple of `TOGETHER` columns.
    """
    return procedure(
        _sum_terms, term, paired, cost, panel, source, offsets, columns, rows, first_row, dim
    )


def _sum_terms(
    term: Value,
    paired: Value,
    cost: Memory,
    panel: Memory,
    source: Memory,
    offsets: Memory,
    columns: Value,
    rows: Value,
    first_row: Value,
    dim: Value,
) -> None:
    lanes = panel.lanes

    def emit(add: Any, numbers: int, tile: tuple[int, int], read: Callable[..., Value]) -> None:
        height, width = tile
        with loop(0, rows, height) as top, loop(0, columns, width) as column:
            # Past the last row, a tile repeats it.
            own_rows = [(top + n).smaller(rows - 1) if n else top for n in range(height)]
            owns = [panel + (first_row + row) * dim * lanes for row in own_rows]
            others = [source + offsets.number(column + n) for n in range(width)]
            totals = [[Variable(cost.constant(0)) for _ in owns] for _ in others]
            with loop(0, dim, numbers) as k:
                lefts = [[own[(k + n) * lanes] for n in range(numbers)] for own in owns]
                for other, of_column in zip(others, totals, strict=True):
                    x = [read(other, k + n) for n in range(numbers)]
                    for a, total in zip(lefts, of_column, strict=True):
                        total.set(add(a, x, total.get()))
            for n, of_column in enumerate(totals):
                for row, total in zip(own_rows, of_column, strict=True):
                    cost[((column + n) * rows + row) * lanes] = total.get()

    for code, (add, numbers, together) in _TERMS.items():
        height = _WIDE_ROWS if together == TOGETHER and register_bytes() == LANE_BYTES else 1
        with when(term, code), when(paired, 0):
            emit(add, numbers, (height, together), Memory.everywhere)
        with when(term, code), when(paired, 1):
            emit(add, numbers, (1, min(together, 3)), lambda other, k: other[k * lanes])


@intrinsic
def finish_sums(_: Any, finish: Any, cost: Any, count: Any) -> Any:
    """Turn the first `count` sets of lanes in `cost` from sums into distances."""
    return procedure(_finish_sums, finish, cost, count)


def _finish_sums(finish: Value, cost: Memory, count: Value) -> None:
    for code, function in _FINISHES.items():
        with when(finish, code), loop(0, count * cost.lanes, cost.lanes) as at:
            cost[at] = function(cost[at])


@intrinsic
def warp_column(
    _: Any, orders: Any, state: Any, cost: Any, origin: Any, first: Any, last: Any
) -> Any:
    """Advance `state` over the rows `first:last`. Row 0 of the column would be at `origin`."""
    return procedure(_warp_column, orders, state, cost, origin, first, last)


def _warp_column(orders: Value, *arguments: Any) -> None:
    for code, counts in ((AS_GIVEN, [1]), (MIRRORED, [2]), (AS_GIVEN | MIRRORED, [1, 2])):
        with when(orders, code):
            _recurrence(counts, *arguments)


def _recurrence(
    counts: list[int], state: Memory, cost: Memory, origin: Value, first: Value, last: Value
) -> None:
    lanes, never, kept = state.lanes, state.constant(math.inf), [0, *counts]
    corner = state + first * (3 * lanes)
    diagonals = {n: Variable(corner[n * lanes]) for n in kept}
    ups = {n: Variable(never) for n in kept}
    corner[0] = never
    with loop(first, last) as row:
        here = state + (row + 1) * (3 * lanes)
        left = {n: here[n * lanes] for n in kept}
        diagonal, up = ({n: own[n].get() for n in kept} for own in (diagonals, ups))
        earlier = left[0].lesser(diagonal[0])
        best = up[0].lesser(earlier)
        new = {0: best + cost[(origin + row) * lanes]}
        if 1 in counts:  # Ties go to the diagonal, then left, then up.
            cells = left[0].below(diagonal[0]).choose(left[1], diagonal[1])
            new[1] = up[0].below(earlier).choose(up[1], cells) + 1
        if 2 in counts:  # For the mirrored pair, up comes before left.
            cells = left[0].below(up[0]).choose(left[2], up[2])
            new[2] = best.below(diagonal[0]).choose(cells, diagonal[2]) + 1
        for n in kept:
            here[n * lanes] = new[n]
            ups[n].set(new[n])
            diagonals[n].set(left[n])


@intrinsic
def edit_column(_: Any, state: Any, cost: Any, origin: Any, rows: Any) -> Any:
    """Advance the totals in `state` by the edit distance's recurrence."""
    return procedure(_edit_column, state, cost, origin, rows)


def _edit_column(state: Memory, cost: Memory, origin: Value, rows: Value) -> None:
    diagonal, up = Variable(state[0]), Variable(state[0] + 1)
    state[0] = up.get()
    with loop(0, rows) as row:
        at = (row + 1) * (3 * state.lanes)
        left = state[at]
        replaced = diagonal.get() + cost[(origin + row) * state.lanes]
        up.set((up.get().at_most(left) + 1).at_most(replaced))
        state[at] = up.get()
        diagonal.set(left)
