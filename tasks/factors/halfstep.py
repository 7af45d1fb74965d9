"""A half-step on plain arrays: what each block of rows computes, and how blocks are joined."""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from shoal.cluster.errors import InputError
from shoal.tasks._jit import frozen
from shoal.tasks._jit.vectors import Lanes, lanes_of, register_bytes
from shoal.tasks.factors import kernel_cg, kernel_exact

#: A range of rows: the first, and one past the last.
Block = tuple[int, int]

_WARM_CG_STEPS = 3
#: Beyond these condition numbers, float32 and then float64 have too few digits left.
_FLOAT32_CONDITION, _FLOAT64_CONDITION = 1e6, 1e14


class Rows(NamedTuple):
    """A checked confidence matrix, in compressed rows without repeated cells."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray


class Problem(NamedTuple):
    """What all half-steps of one job have in common."""

    factors: int
    regularization: float
    solver: str
    #: The extremes of any cell's confidence, counting the 1 of cells that are not stored.
    least_confidence: float
    most_confidence: float


class Side(NamedTuple):
    """The users' or the items' factors, padded with zeros, and ready to be held fixed."""

    factors: np.ndarray
    gram: np.ndarray
    #: `gram + regularization * I` and its inverse, in the precision that the solver must use.
    base: np.ndarray
    inverse: np.ndarray
    dtype: np.dtype


def padded_width(factors: int) -> int:
    """Return the length of a row as the kernels hold it."""
    return -(-factors // 16) * 16


def cut_blocks(row_costs: np.ndarray) -> list[Block]:
    """Cut rows into blocks of about equal cost, counted in multiplications."""
    ends = np.cumsum(row_costs, dtype=np.float64)
    if not len(ends):
        return [(0, 0)]
    # Blocks grow in number and in size together, so that overhead stays small at every scale.
    count = math.ceil(math.sqrt(ends[-1] / 500_000))
    cuts = np.searchsorted(ends, ends[-1] * np.arange(1, count) / count) + 1
    return list(pairwise(np.unique([0, *cuts, len(ends)]).tolist()))


def solving_costs(rows: Rows, problem: Problem) -> np.ndarray:
    """Estimate the work of solving each row."""
    width, entries = padded_width(problem.factors), np.diff(rows.starts)
    if problem.solver == "cg":
        return (entries + width / 4) * 8 * width
    return (entries + width) * (width / 2 + 8) * width


def padded(factors: np.ndarray, dtype: Any) -> np.ndarray:
    """Return a copy of `factors` as the kernels hold it."""
    copy = _aligned(len(factors), padded_width(factors.shape[1]), dtype)
    copy[:, : factors.shape[1]] = factors
    return copy


def block_gram(block: Block, *, factors: np.ndarray) -> np.ndarray:
    """Return the upper triangle of a block's Gram matrix, in float64."""
    width = factors.shape[1]
    upper = _aligned(width, width, np.float64)
    panel = _aligned(kernel_exact.PANEL_ROWS, width, np.float64)
    kernel_exact.add_gram(upper, frozen(factors[slice(*block)]), panel, _register(upper))
    return upper


def solve_block(
    block: Block,
    *,
    rows: Rows,
    fixed: Side,
    problem: Problem,
    prior: np.ndarray | None = None,
    start: Side | None = None,
    converge: bool = False,
) -> np.ndarray:
    """Return a block's new factors, padded.

    Conjugate gradients begin at `start`, and take a few steps unless told to `converge`.
    """
    first, stop = block
    width, precision = len(fixed.base), fixed.base.dtype
    solved = _aligned(stop - first, width, precision)
    pull = solved[:0]
    if prior is not None:
        pull = padded(prior[first:stop], precision)
        pull *= problem.regularization
    known = (rows.starts[first : stop + 1], rows.columns, rows.values, fixed.factors, fixed.base)
    inputs = [frozen(array) for array in known]
    if problem.solver == "exact":
        height = max(width + 1, kernel_exact.PANEL_ROWS)
        room = [_aligned(height, width, precision) for _ in range(3)]
        kernel_exact.solve_rows(*inputs, pull, solved, *room, _register(solved))
    else:
        if start is not None:
            solved[:] = start.factors[first:stop]
        kernel_cg.improve_rows(
            *inputs,
            frozen(fixed.inverse),
            pull,
            solved,
            _aligned(1, width, precision)[0],
            10 * width if converge else _WARM_CG_STEPS,
            float(np.finfo(precision).eps),
            lanes_of(width),
        )
    with np.errstate(over="ignore"):
        solved = solved.astype(fixed.dtype, copy=False)
    if not np.isfinite(solved).all():
        row = first + int(np.argmin(np.isfinite(solved).all(axis=1)))
        raise InputError(
            f"Row {row} has no finite solution. Raise regularization, or scale the input down."
        )
    return solved


def solve_block_with_gram(
    block: Block, *, rows: Rows, fixed: Side, problem: Problem, start: Side | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return a block's new factors, and their share of the next half-step's Gram matrix."""
    solved = solve_block(block, rows=rows, fixed=fixed, problem=problem, start=start)
    return solved, block_gram((0, len(solved)), factors=solved)


def block_loss(block: Block, *, rows: Rows, fixed: Side, solved: Side) -> float:
    """Return what a block's stored entries add to the loss."""
    first, stop = block
    precision = fixed.factors.dtype
    own = solved.factors[first:stop].astype(precision, copy=False)
    inputs = (rows.starts[first : stop + 1], rows.columns, rows.values, fixed.factors, own)
    return kernel_cg.stored_loss(*map(frozen, inputs), lanes_of(own.shape[1]))


def join_side(results: list[tuple[np.ndarray, np.ndarray]], *, problem: Problem) -> Side:
    """Join the results of `solve_block_with_gram`."""
    blocks, grams = zip(*results, strict=True)
    factors = _aligned(sum(map(len, blocks)), blocks[0].shape[1], blocks[0].dtype)
    return fix_side(list(grams), factors=np.concatenate(blocks, out=factors), problem=problem)


def fix_side(grams: list[np.ndarray], *, factors: np.ndarray, problem: Problem) -> Side:
    """Prepare padded factors to be held fixed, given the results of `block_gram`."""
    count, dtype = problem.factors, factors.dtype
    if any(len(gram) != padded_width(count) for gram in grams):  # Kernels trust the width.
        raise InputError('The checkpoint holds another number of factors. Use stale="redo".')
    upper = np.triu(np.asarray(sum(grams))[:count, :count])
    gram = upper + np.triu(upper, 1).T
    if not np.isfinite(gram).all():
        raise InputError("The factors are too large to square. Scale the input down.")
    base = gram + problem.regularization * np.eye(count)
    spectrum = np.linalg.eigvalsh(base)
    if spectrum[0] * _FLOAT64_CONDITION <= spectrum[-1]:
        raise InputError(
            f"With regularization={problem.regularization:g} the system is singular: the fixed "
            f"side has fewer than {count} independent rows. Raise regularization."
        )
    inverse = np.linalg.inv(base)
    # No row's matrix has an eigenvalue outside these bounds.
    lowest = max(spectrum[0] * problem.least_confidence, problem.regularization)
    highest = spectrum[-1] * problem.most_confidence
    in_range = lowest > 1e-15 and highest < 1e15  # Squares of these must fit in a float32.
    if dtype == np.float32 and (highest > lowest * _FLOAT32_CONDITION or not in_range):
        factors = padded(factors, np.float64)
    square = [_square(matrix, factors.dtype) for matrix in (base, inverse)]
    return Side(factors, gram, square[0], square[1], dtype)


def _square(matrix: np.ndarray, dtype: Any) -> np.ndarray:
    """Pad a square matrix with the identity, so that the padding of a solution is zero."""
    count, width = len(matrix), padded_width(len(matrix))
    square = _aligned(width, width, dtype)
    np.fill_diagonal(square, 1)
    square[:count, :count] = matrix
    return square


def _aligned(rows: int, width: int, dtype: Any) -> np.ndarray:
    """Return zeros that start on a cache line, so that no vector straddles two."""
    size = rows * width * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    offset = -memory.ctypes.data % 64
    return memory[offset : offset + size].view(dtype).reshape(rows, width)


def _register(array: np.ndarray) -> Lanes:
    return lanes_of(register_bytes() // array.itemsize)
