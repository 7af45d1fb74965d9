"""A half-step on plain arrays: what each block of rows computes, and how blocks are joined."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from shoal._errors import InputError
from shoal.tasks._jit import aligned, frozen, warm_up
from shoal.tasks._jit.vectors import lanes_of, register_bytes
from shoal.tasks.factors.kernels import cg, exact
from shoal.tasks.factors.kernels.arrays import Rows, padded, padded_width
from shoal.tasks.factors.settings import Settings

#: A range of rows: the first, and one past the last.
Block = tuple[int, int]

#: Beyond these condition numbers, float32 and then float64 have too few digits left.
_FLOAT32_CONDITION, _FLOAT64_CONDITION = 1e6, 1e14


class RowBlock(NamedTuple):
    """A block's own rows, with its number among the blocks and that of its first row."""

    number: int
    first: int
    rows: Rows

    @property
    def stop(self) -> int:
        return self.first + len(self.rows.starts) - 1


class Problem(NamedTuple):
    """What stays the same whenever one side is solved for."""

    factors: int
    regularization: float
    #: Conjugate-gradient steps for each row, or None for a direct solve.
    steps: int | None
    #: The extremes of any cell's confidence, counting the 1 of cells that are not stored.
    least_confidence: float
    most_confidence: float


class Base(NamedTuple):
    """The part of the system that all rows share, and its extreme eigenvalues."""

    matrix: np.ndarray
    inverse: np.ndarray
    lowest: float
    highest: float


class Fixed(NamedTuple):
    """One side's factors, padded with zeros, and ready for the other side to be solved for."""

    factors: np.ndarray
    #: `factors.T @ factors + regularization * I` and its inverse. All three arrays have the
    #: precision that the solver must use, which may be more than `dtype`.
    base: np.ndarray
    inverse: np.ndarray
    dtype: np.dtype
    #: If the other side has features, what turns them into its prior.
    weights: np.ndarray | None = None


class Solved(NamedTuple):
    """The new factors of consecutive blocks, with their share of what the next half-step needs.

    Checkpoints hold these, so the class keeps its place and its fields.
    """

    blocks: list[np.ndarray]
    gram: np.ndarray
    #: Their cells' squared errors, plus `regularization` times their squares.
    loss: float

    def join(self, later: "Solved") -> "Solved":
        return Solved(self.blocks + later.blocks, self.gram + later.gram, self.loss + later.loss)


def cut_blocks(row_costs: np.ndarray) -> list[Block]:
    """Cut rows into blocks of about equal cost, counted in multiplications."""
    ends = np.cumsum(row_costs, dtype=np.float64)
    if not len(ends):
        return [(0, 0)]
    # Blocks grow in number and in size together, so that overhead stays small at every scale.
    count = math.ceil(math.sqrt(ends[-1] / 1_000_000))
    cuts = np.searchsorted(ends, ends[-1] * np.arange(1, count) / count) + 1
    return list(pairwise(np.unique([0, *cuts, len(ends)]).tolist()))


def solving_blocks(entries: np.ndarray, factors: int, *, is_exact: bool) -> list[Block]:
    """Cut rows with so many entries each into blocks that take about equally long to solve."""
    width = padded_width(factors)
    if is_exact:
        return cut_blocks((entries + width) * (width / 2 + 8) * width)
    return cut_blocks((entries + width / 2) * 8 * width)


def block_gram(block: Block, *, factors: np.ndarray) -> Solved:
    """Return what `solve_and_measure` would of a block's Gram matrix, and nothing else."""
    return Solved([], _gram(padded(factors[slice(*block)], factors.dtype)), 0.0)


def solve_block(block: Block, *, rows: Rows, **inputs: Any) -> np.ndarray:
    """Return the new factors of some of `rows`. The inputs are those of `solve_and_measure`."""
    return _solve(block[0], rows.between(*block), **inputs)[0][:, : inputs["problem"].factors]


def solve_and_measure(block: RowBlock, **inputs: Any) -> tuple[int, Solved]:
    """Solve a block, given the `fixed` side and the `problem`. Return its number too.

    The optional `prior` has all the blocks' rows. If `fixed` has weights, these rows are
    features. Conjugate gradients begin at the factors of `start`, or at zero.
    """
    solved, loss = _solve(block.first, block.rows, **inputs)
    return block.number, Solved([solved], _gram(solved), loss)


def base_of(gram: np.ndarray, problem: Problem) -> Base:
    """Return what a Gram matrix gives under this problem's number of factors and regularization."""
    count = problem.factors
    if gram.shape != (padded_width(count),) * 2:  # Kernels trust the width.
        raise InputError('The checkpoint holds another number of factors. Use stale="redo".')
    if not np.isfinite(gram).all():
        raise InputError("The factors are too large to square. Scale the input down.")
    base = gram[:count, :count] + problem.regularization * np.eye(count)
    spectrum = np.linalg.eigvalsh(base)
    if spectrum[0] * _FLOAT64_CONDITION <= spectrum[-1]:
        raise InputError(
            f"With regularization={problem.regularization:g} the system is singular: the fixed "
            f"side has fewer than {count} independent rows. Raise regularization."
        )
    return Base(base, np.linalg.inv(base), spectrum[0], spectrum[-1])


def hold_fixed(factors: np.ndarray, base: Base, problem: Problem) -> Fixed:
    """Prepare padded factors, whose base is known, for the other side's `problem`."""
    dtype = factors.dtype
    # No row's matrix has an eigenvalue outside these bounds.
    lowest = max(base.lowest * problem.least_confidence, problem.regularization)
    highest = base.highest * problem.most_confidence
    in_range = lowest > 1e-15 and highest < 1e15  # Squares of these must fit in a float32.
    if dtype == np.float32 and (highest > lowest * _FLOAT32_CONDITION or not in_range):
        factors = padded(factors, np.float64)
    matrix, inverse = (_square(x, factors.dtype) for x in (base.matrix, base.inverse))
    return Fixed(factors, matrix, inverse, dtype)


def warm_ups_for(settings: Settings) -> list[Callable[[], object]]:
    """Return the warm-up of a fit's solver, if it has one."""
    is_usual = settings.solver == "exact" or padded_width(settings.factors) == 64
    wanted = warm_exact if settings.solver == "exact" else warm_cg
    return [wanted] * (is_usual and settings.dtype == "float32")


def _solve_a_row(factors: int, *, is_exact: bool) -> None:
    dtype = np.float32
    square = _square(np.eye(factors), dtype)
    rows = Rows(np.arange(2, dtype=np.int64), np.zeros(1, np.int32), np.ones(1, dtype))
    problem = Problem(factors, 1.0, None if is_exact else 1, 1.0, 1.0)
    _solve(0, rows, fixed=Fixed(square, square, square, square.dtype), problem=problem)


@warm_up
def warm_cg() -> None:
    _solve_a_row(64, is_exact=False)


@warm_up
def warm_exact() -> None:
    _solve_a_row(16, is_exact=True)


@np.errstate(over="ignore", invalid="ignore")
def _solve(
    first: int,
    rows: Rows,
    *,
    fixed: Fixed,
    problem: Problem,
    prior: Any = None,
    start: Fixed | None = None,
) -> tuple[np.ndarray, float]:
    stop = first + len(rows.starts) - 1
    width, precision = len(fixed.base), fixed.base.dtype
    solved = aligned((stop - first, width), precision)
    pull = solved[:0]
    if prior is not None:
        means = prior[first:stop] if fixed.weights is None else prior[first:stop] @ fixed.weights
        pull = padded(problem.regularization * means, precision)
    inputs = [frozen(array) for array in (*rows, fixed.factors)]
    if problem.steps is None:
        room = [aligned((max(width + 1, exact.PANEL_ROWS), width), precision) for _ in range(3)]
        count = register_bytes() // precision.itemsize
        lanes = lanes_of(count), lanes_of(2 * count)
        loss = exact.solve_rows(*inputs, frozen(fixed.base), pull, solved, *room, lanes)
    else:
        if start is not None:
            solved[:] = start.factors[first:stop]
            solved[np.diff(rows.starts) == 0] = 0  # From zero, an empty row ends at exactly zero.
        loss = _improve(inputs, fixed, pull, solved, problem.steps)
    if len(pull):
        loss += 2 * _inner(pull, solved)
    solved = solved.astype(fixed.dtype, copy=False)
    if not np.isfinite(solved).all():
        row = first + int(np.argmin(np.isfinite(solved).all(axis=1)))
        raise InputError(
            f"Row {row} has no finite solution. Raise regularization, or scale the input down."
        )
    return solved, loss


def _improve(
    inputs: list[np.ndarray], fixed: Fixed, pull: np.ndarray, solved: np.ndarray, steps: int
) -> float:
    width, precision = solved.shape[1], solved.dtype
    # BLAS does this product for the whole block faster than the kernel could row by row.
    residuals = np.matmul(solved, -fixed.base, out=aligned((len(solved), width), precision))
    pulled = 0.0
    if len(pull):
        residuals += pull
        pulled = _inner(pull, solved)
    longest = padded_width(int(np.diff(inputs[0]).max(initial=0)) + cg.AHEAD + 4)
    loss = cg.improve_rows(
        *inputs,
        frozen(fixed.inverse),
        residuals,
        solved,
        aligned((4, width), precision),
        np.zeros(longest, np.int64),
        aligned((2, longest), precision),
        steps,
        float(np.finfo(precision).eps),
        cg.sizes_of(width, precision.itemsize),
    )
    return float(loss - pulled)


def _inner(left: np.ndarray, right: np.ndarray) -> float:
    return float((left * right).sum(dtype=np.float64))


def _gram(factors: np.ndarray) -> np.ndarray:
    wide = factors.astype(np.float64)  # Its small eigenvalues must survive the sum.
    with np.errstate(over="ignore", invalid="ignore"):
        return wide.T @ wide


def _square(matrix: np.ndarray, dtype: Any) -> np.ndarray:
    """Pad a square matrix with the identity, so that the padding of a solution is zero."""
    count, width = len(matrix), padded_width(len(matrix))
    square = aligned((width, width), dtype)
    np.fill_diagonal(square, 1)
    square[:count, :count] = matrix
    return square
