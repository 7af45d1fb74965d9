"""The jobs: one half-step, and a whole fit as a chain of them."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from shoal import pipeline
from shoal.pipeline import InputError, Job
from shoal.tasks.factors import checks, halfstep
from shoal.tasks.factors.halfstep import Problem, Rows, Side


class Fitted(NamedTuple):
    """The result of `alternate`."""

    user_factors: np.ndarray
    item_factors: np.ndarray
    loss: float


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
        What each row is pulled towards, in place of zero.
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
    matrix = checks.confidence_matrix(confidence, fixed.dtype)
    count, factors = matrix.shape[0], fixed.shape[1]
    if factors == 0:
        raise InputError(f"fixed needs at least one column, but its shape is {fixed.shape}.")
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
    problem = checks.describe_problem(matrix, factors, regularization, solver, len(fixed))
    rows = checks.as_rows(matrix)
    side = _held_fixed(fixed, problem)
    job = _over_rows(
        halfstep.solve_block, "factors_recompute", rows, problem, side, prior=prior, converge=True
    )
    return job.then(partial(_unpadded, factors=factors)).with_facts(
        rows=count, entries=matrix.nnz, factors=factors, solver=solver
    )


def alternate(
    matrix: sparse.csr_array,
    item_factors: np.ndarray,
    *,
    regularization: float,
    iterations: int,
    solver: str,
) -> Job:
    """Return the job of a whole fit, from a checked matrix and the items' starting factors."""
    factors = item_factors.shape[1]
    problem = checks.describe_problem(matrix, factors, regularization, solver, min(matrix.shape))
    by_user, by_item = checks.as_rows(matrix), checks.as_rows(matrix.T.tocsr())

    def half_step(name: str, rows: Rows, fixed: Job, last: Job | None) -> Job:
        start = last if solver == "cg" else None
        blocks = _over_rows(halfstep.solve_block_with_gram, name, rows, problem, fixed, start=start)
        return blocks.then(partial(halfstep.join_side, problem=problem))

    items = _held_fixed(item_factors, problem)
    users = half_step("factors_users", by_user, items, None)
    items = half_step("factors_items", by_item, users, items)
    for _ in range(iterations - 1):
        users = half_step("factors_users", by_user, items, users)
        items = half_step("factors_items", by_item, users, items)
    losses = pipeline.map(
        halfstep.block_loss,
        halfstep.cut_blocks((np.diff(by_user.starts) + 1) * factors),
        shared={"rows": by_user, "fixed": items, "solved": users},
        name="factors_loss",
        releases_gil=True,
    )
    return losses.then(partial(_fitted, problem=problem), users, items).with_facts(
        users=matrix.shape[0], items=matrix.shape[1], interactions=matrix.nnz, solver=solver
    )


def _held_fixed(factors: np.ndarray, problem: Problem) -> Job:
    factors = halfstep.padded(factors, factors.dtype)
    grams = pipeline.map(
        halfstep.block_gram,
        halfstep.cut_blocks(np.full(len(factors), factors.shape[1] ** 2 / 16)),
        shared={"factors": factors},
        name="factors_gram",
        releases_gil=True,
    )
    return grams.then(partial(halfstep.fix_side, factors=factors, problem=problem))


def _over_rows(
    function: Any, name: str, rows: Rows, problem: Problem, fixed: Job, **shared: Any
) -> Job:
    return pipeline.map(
        function,
        halfstep.cut_blocks(halfstep.solving_costs(rows, problem)),
        shared={"rows": rows, "fixed": fixed, "problem": problem, **shared},
        name=name,
        releases_gil=True,
    )


def _unpadded(blocks: list[np.ndarray], *, factors: int) -> np.ndarray:
    return np.concatenate([block[:, :factors] for block in blocks])


def _fitted(losses: list[float], users: Side, items: Side, *, problem: Problem) -> Fitted:
    squared_scores = np.sum(users.gram * items.gram)
    penalty = problem.regularization * (np.trace(users.gram) + np.trace(items.gram))
    return Fitted(
        users.factors[:, : problem.factors].astype(users.dtype),
        items.factors[:, : problem.factors].astype(items.dtype),
        float(squared_scores + math.fsum(losses) + penalty),
    )
