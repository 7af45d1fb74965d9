"""Users' matrices, checked and put into the form that the kernels trust."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from shoal._errors import InputError, real_number
from shoal.pipeline import exact
from shoal.tasks.factors import limits
from shoal.tasks.factors.halfstep import Problem
from shoal.tasks.factors.settings import Settings

_COMPRESSED = {"csr": sparse.csr_array, "csc": sparse.csc_array, "bsr": sparse.bsr_array}


def dense_matrix(name: str, value: Any) -> np.ndarray:
    """Return a finite two-dimensional array: float32 if it was, and otherwise float64."""
    if sparse.issparse(value):
        raise InputError(f"{name} must be a dense array, not a sparse matrix. Use .toarray().")
    array = _real_array(name, value)
    array = array.astype(np.float32 if array.dtype == np.float32 else np.float64, copy=False)
    if not np.isfinite(array).all():
        row, column = np.argwhere(~np.isfinite(array))[0]
        raise InputError(f"{name}[{row}, {column}] is {array[row, column]}. It must be finite.")
    return array


def sparse_matrix(name: str, value: Any, dtype: Any) -> sparse.csr_array:
    """Return a finite CSR matrix with sorted columns and repeated cells summed."""
    if isinstance(value, pd.DataFrame):
        raise InputError(
            f"{name} must be a matrix, not a DataFrame. For a table of users and items see "
            "factors.interactions, and for a grid use table.to_numpy()."
        )
    if not sparse.issparse(value):
        grid = _real_array(name, value)
        value = sparse.csr_array(grid.astype(np.promote_types(grid.dtype, np.float32), copy=False))
    _check_real_matrix(name, value)
    limits.check_shape(name, value.shape, value.nnz)
    try:
        with np.errstate(over="ignore"):
            matrix = _compress(value, dtype)
    except ValueError as error:
        raise InputError(f"{name} is not a valid sparse matrix: {error}.") from None
    _check_finite(name, matrix)
    return matrix


def weighted(values: sparse.csr_array, settings: Settings, *, from_table: bool) -> sparse.csr_array:
    """Return the confidences that a checked matrix of values stands for."""
    scale = settings.confidence or ("linear" if from_table else "given")
    if scale == "given" and settings.alpha == 1 and settings.like_threshold is None:
        return values
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        sizes = np.abs(values.data)
        if scale == "log":
            sizes /= settings.epsilon
            np.log1p(sizes, out=sizes)
        sizes *= settings.alpha
        sizes += scale != "given"
        if settings.like_threshold is not None:
            # It then weighs what an empty cell does, but is stored, and so counts as seen.
            # As float32, 3.3 reaches 3.3 whichever type it came in.
            is_low = values.data.astype(np.float32) < np.float32(settings.like_threshold)
            sizes[is_low & (values.data >= 0)] = -1
    np.negative(sizes, out=sizes, where=values.data < 0)
    matrix = sparse.csr_array((sizes, values.indices, values.indptr), values.shape)
    _check_finite("confidence", matrix)
    return matrix


def extremes_of(confidences: np.ndarray) -> tuple[float, float]:
    """Return the least and the most of these without their signs, and of the other cells' 1."""
    if (least := confidences.min(initial=1)) < 0:
        confidences = np.abs(confidences)
        least = confidences.min(initial=1)
    return float(least), float(confidences.max(initial=1))


def describe_problem(
    extremes: tuple[float, float],
    factors: int,
    regularization: Any,
    steps: int | None,
    fixed_rows: int,
) -> Problem:
    """Check the settings of a half-step whose fixed side has `fixed_rows` rows."""
    regularization = real_number("regularization", regularization, 0)
    if regularization == 0 and factors > fixed_rows:
        raise InputError(
            f"With regularization=0 the system is singular: {factors} factors are more than "
            f"{fixed_rows} rows can determine. Raise regularization."
        )
    return Problem(factors, regularization, steps, *extremes)


def _check_finite(name: str, matrix: sparse.csr_array) -> None:
    if not np.isfinite(matrix.data).all():
        entry = np.argmin(np.isfinite(matrix.data))
        row = np.searchsorted(matrix.indptr, entry, side="right") - 1
        raise InputError(
            f"{name}[{row}, {matrix.indices[entry]}] is {matrix.data[entry]} as "
            f"{matrix.dtype}. It must be finite."
        )


def _compress(matrix: Any, dtype: Any) -> sparse.csr_array:
    """Convert by way of new objects, since SciPy trusts indices and tidies matrices in place."""
    if kind := _COMPRESSED.get(matrix.format):
        values = matrix.data.astype(dtype, copy=False)
        own = kind((values, matrix.indices, matrix.indptr), shape=matrix.shape)
        own.check_format(full_check=True)
        if np.any(np.diff(own.indptr) < 0):  # SciPy does not look when the last one is zero.
            raise ValueError("indptr must not decrease")
    else:
        cells = matrix.tocoo()
        own = sparse.coo_array((cells.data.astype(dtype), cells.coords), shape=cells.shape)
    own = own.tocsr()
    if not own.has_canonical_format:
        own = own.copy()
        own.sum_duplicates()
    return own


def _real_array(name: str, value: Any) -> np.ndarray:
    value = exact.unmasked(value, name)
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"{name} must be a matrix, but its rows differ in length.") from None
    if array.ndim == 0:
        raise InputError(f"{name} must be a matrix of real numbers, not a {type(value).__name__}.")
    _check_real_matrix(name, array)
    return array


def _check_real_matrix(name: str, matrix: Any) -> None:
    if matrix.ndim != 2:
        raise InputError(f"{name} must have two dimensions, but its shape is {matrix.shape}.")
    if matrix.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {matrix.dtype}.")
