"""The job of one half-step."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from shoal import pipeline
from shoal._errors import InputError, one_of, whole_number
from shoal.pipeline import Job
from shoal.tasks._jit import frozen, warm_up
from shoal.tasks.factors import halfstep, limits
from shoal.tasks.factors.data import checks
from shoal.tasks.factors.halfstep import Base, Block, Fixed, Problem, Solved
from shoal.tasks.factors.kernels import one
from shoal.tasks.factors.kernels.arrays import Rows, padded, padded_width
from shoal.tasks.factors.settings import SOLVERS

_MOST_BASES = 8
_bases: dict[Any, Base] = {}


def recompute(
    fixed: Any,
    confidence: Any,
    *,
    regularization: float,
    prior: Any = None,
    solver: str = "exact",
) -> Job:
    """Solve for one side's factors while the other side is held fixed.

    Each row's factors `x` minimise `sum_i c_i (p_i - x @ fixed[i])**2` plus
    `regularization * |x - prior[row]|**2` (Hu, Koren and Volinsky, 2008).

    Parameters
    ----------
    fixed : array of shape (columns, f)
        The other side's factors. The result is float32 if these are, and otherwise float64.
    confidence : sparse matrix of shape (rows, columns)
        A stored value is the confidence `c` of a cell whose preference `p` is 1. Every other cell
        has `c = 1` and `p = 0`. A negative value means `p = 0` with confidence `-c`, and a stored
        zero leaves its cell out of the sum. Values stored for the same cell are added.
    regularization : float
        At least 0. It is not scaled by the length of a row.
    prior : array of shape (rows, f), optional
        What each row is pulled towards, in place of zero. Its empty cells still pull it towards
        zero, so an empty row does not get the prior itself.
    solver : {"exact", "cg"}
        A direct solve, or conjugate gradients run until they converge.

    Returns
    -------
    Job
        Of an array of shape (rows, f).

    Examples
    --------
    >>> recompute([[1.0], [1.0]], [[3.0, 0.0]], regularization=2).compute()
    array([[0.5]])
    """
    fixed = checks.dense_matrix("fixed", fixed)
    matrix = checks.sparse_matrix("confidence", confidence, fixed.dtype)
    count, factors = matrix.shape[0], fixed.shape[1]
    if factors == 0:
        raise InputError(f"fixed needs at least one column, but its shape is {fixed.shape}.")
    whole_number("The number of columns of fixed", factors, maximum=limits.MOST_FACTORS)
    limits.check_factors(count, factors, fixed.itemsize)
    if matrix.shape[1] != len(fixed):
        hint = " Pass confidence.T to solve for its columns." if count == len(fixed) else ""
        raise InputError(
            f"confidence has shape {matrix.shape}, so fixed needs {matrix.shape[1]} rows, "
            f"but its shape is {fixed.shape}.{hint}"
        )
    if prior is not None:
        prior = checks.dense_matrix("prior", prior)
        if prior.shape != (count, factors):
            raise InputError(f"prior must have shape {(count, factors)}, not {prior.shape}.")
    steps = 10 * padded_width(factors) if one_of("solver", solver, SOLVERS) == "cg" else None
    extremes = checks.extremes_of(matrix.data)
    problem = checks.describe_problem(extremes, factors, regularization, steps, len(fixed))
    rows, fixed = Rows.of(matrix), padded(fixed, fixed.dtype)
    held = gram_of(fixed).then(partial(_held, factors=fixed, problem=problem))
    blocks = pipeline.map(
        halfstep.solve_block,
        halfstep.solving_blocks(np.diff(rows.starts), factors, is_exact=steps is None),
        shared={"rows": rows, "fixed": held, "problem": problem, "prior": prior},
        name="factors_recompute",
        releases_gil=True,
    )
    return blocks.then(np.concatenate).with_facts(
        rows=count, entries=matrix.nnz, factors=factors, solver=solver
    )


def solve_here(
    fixed: np.ndarray, matrix: sparse.csr_array, regularization: float, prior: Any
) -> np.ndarray:
    """Return the exact result of `recompute` for a few checked rows, without a run."""
    extremes, factors = checks.extremes_of(matrix.data), fixed.shape[1]
    problem = checks.describe_problem(extremes, factors, regularization, None, len(fixed))
    rows, used = Rows.of(matrix), fixed
    if matrix.nnz < len(fixed):
        rows, used = (
            rows._replace(columns=np.arange(matrix.nnz, dtype=np.int32)),
            fixed[rows.columns],
        )
    held = halfstep.hold_fixed(padded(used, fixed.dtype), _latest_base(fixed, problem), problem)
    block = 0, matrix.shape[0]
    return halfstep.solve_block(block, rows=rows, fixed=held, problem=problem, prior=prior)


def _latest_base(factors: np.ndarray, problem: Problem) -> Base:
    """Remember a few by the factors' content, which anyone may change between two calls."""
    content = frozen(factors).reshape(-1).view(np.uint8)
    words, rest = content[: len(content) & -8].view(np.uint64), content[len(content) & -8 :]
    key = factors.shape, factors.dtype, problem.regularization, one.checksum(words), rest.tobytes()
    if (base := _bases.get(key)) is None:
        job = gram_of(padded(checks.dense_matrix("The factors", factors), factors.dtype))
        base = halfstep.base_of(job.compute(scheduler="sync", progress=False).gram, problem)
        if len(_bases) >= _MOST_BASES:
            _bases.clear()
        _bases[key] = base
    return base


@warm_up
def warm_checksum() -> None:
    one.checksum(frozen(np.zeros(1, np.uint64)))


def gram_of(factors: np.ndarray, blocks: list[Block] | None = None) -> Job:
    """Return the job of a `Solved` that has only the Gram matrix of these factors."""
    grams = pipeline.map(
        halfstep.block_gram,
        blocks or halfstep.cut_blocks(np.full(len(factors), factors.shape[1] ** 2 / 16)),
        shared={"factors": factors},
        name="factors_gram",
        releases_gil=True,
    )
    return grams.reduce(Solved.join)


def _held(measured: Solved, *, factors: np.ndarray, problem: Problem) -> Fixed:
    return halfstep.hold_fixed(factors, halfstep.base_of(measured.gram, problem), problem)
