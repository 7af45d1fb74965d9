"""Side features: checked and matched to ids, and the regression of factors on them."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from shoal._errors import InputError
from shoal.pipeline.io.tables import find_ids
from shoal.tasks.factors.data import checks
from shoal.tasks.factors.data.ids import checked_ids
from shoal.tasks.factors.settings import Settings

#: The regression holds a dense square of this side, which takes 3.2 GB.
_MOST_FEATURES = 20_000


class Features(NamedTuple):
    """A float64 matrix, dense or sparse, whose last column is all ones, and the others' names."""

    matrix: Any
    names: list[str] | None


def checked_features(name: str, given: Any, ids: pd.Index | None, count: int | None) -> Features:
    """Return a row of features for each of `ids`. Without ids, or labels, rows go by position."""
    names = None
    if isinstance(given, pd.DataFrame):
        names = [str(column) for column in given.columns]
        if len(set(names)) < len(names):
            raise InputError(f"{name} has two columns of the same name. Rename one.")
        given = _numbers(name, given if ids is None else _rows_for(name, given, ids))
    if sparse.issparse(given):
        matrix = checks.sparse_matrix(name, given, np.float64)
        matrix = sparse.hstack([matrix, sparse.csr_array(np.ones((matrix.shape[0], 1)))], "csr")
    else:
        matrix = checks.dense_matrix(name, given)
        matrix = np.ascontiguousarray(np.column_stack([matrix, np.ones(len(matrix))]))
    if count is not None and matrix.shape[0] != count:
        raise InputError(f"{name} needs {count:,} rows, but has {matrix.shape[0]:,}.")
    if matrix.shape[1] - 1 > _MOST_FEATURES:
        raise InputError(
            f"{name} has {matrix.shape[1] - 1:,} columns, and the limit is {_MOST_FEATURES:,}. "
            "Drop the rarest, or reduce them with TruncatedSVD."
        )
    return Features(matrix, names)


def prior_of(features: Features, weights: np.ndarray, names: list[str] | None) -> np.ndarray:
    """Return what features say of factors, given the fit's weights and its features' names."""
    if names is not None and features.names is not None:
        if odd := set(names) ^ set(features.names):
            raise InputError(f"The features' columns are not those of the fit: see {min(odd)!r}.")
        weights = weights[[*pd.Index(names).get_indexer(features.names), -1]]
    if features.matrix.shape[1] != len(weights):
        given = features.matrix.shape[1] - 1
        raise InputError(f"The fit had {len(weights) - 1} features, and these are {given}.")
    return np.asarray(features.matrix @ weights)


class Regression:
    """Ridge regression on features that stay the same, with no penalty on the constant."""

    def __init__(self, features: Any, settings: Settings) -> None:
        from scipy import linalg  # It is slow to import, and few fits have features.

        self._features = features
        with np.errstate(over="ignore"):
            square = features.T @ features
        square = square.toarray() if sparse.issparse(square) else square
        penalised = np.arange(len(square) - 1)
        square[penalised, penalised] += settings.feature_regularization
        try:
            factor = linalg.cho_factor(square, overwrite_a=True)
        except ValueError:
            raise InputError(
                "The features are too large, or too alike, to regress on. Scale them to about 1, "
                "or raise feature_regularization."
            ) from None
        self._solve = partial(linalg.cho_solve, factor, check_finite=False)

    def fit(self, factors: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the weights, and the factors' squares less the weights' penalised error."""
        moments = self._features.T @ factors.astype(np.float64)
        weights = np.ascontiguousarray(self._solve(moments))
        return weights, float(np.sum(weights * moments))


def _rows_for(name: str, table: pd.DataFrame, ids: pd.Index) -> pd.DataFrame:
    rows = find_ids(ids, checked_ids(table.index, len(table), f"rows in {name}"))
    if (lacking := ids[rows < 0].tolist()) != []:
        raise InputError(
            f"{name} has no row for {len(lacking):,} of {len(ids):,} ids, such as {lacking[0]!r}. "
            "Its index must hold the ids. For zeros elsewhere, use .reindex(ids, fill_value=0)."
        )
    return table.iloc[rows]


def _numbers(name: str, table: pd.DataFrame) -> np.ndarray:
    for column, dtype in table.dtypes.items():
        if dtype.kind not in "biuf":
            raise InputError(
                f"{name}, column {column!r}, does not hold numbers. Encode it, as with "
                "pandas.get_dummies or .str.get_dummies."
            )
    numbers = table.to_numpy(np.float64, na_value=np.nan)
    if not np.isfinite(numbers).all():
        row, column = np.argwhere(~np.isfinite(numbers))[0]
        raise InputError(
            f"{name}, column {table.columns[column]!r}, is {numbers[row, column]} for "
            f"{table.index.tolist()[row]!r}. It must be finite."
        )
    return numbers
