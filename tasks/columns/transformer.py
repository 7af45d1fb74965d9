"""Screening as a step of a scikit-learn pipeline."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted

from shoal._errors import InputError
from shoal.pipeline import exact
from shoal.tasks.columns.counting import KINDS
from shoal.tasks.columns.job import is_frame, names_of, screen


class ColumnScreen(TransformerMixin, BaseEstimator):
    """Drop from any table the columns that `screen` flagged in the one that was fitted.

    It takes pandas frames, Dask frames and 2-D arrays, and returns the kind that it is given.

    Parameters
    ----------
    drop : str or list of str
        Any of "constant", "binary", "presence" and "identifier".
    slack : int
        As for `screen`.

    Attributes
    ----------
    report_ : DataFrame
        The result of `screen`.
    dropped_ : list
        The columns' names, or for an array their positions.

    Notes
    -----
    A frame's columns are matched by name, in any order, and it may lack the dropped ones. If either
    table is an array, they are matched by position.
    """

    def __init__(
        self, drop: str | Sequence[str] = ("constant", "identifier"), *, slack: int = 10
    ) -> None:
        self.drop, self.slack = drop, slack

    def fit(self, X: Any, y: Any = None, **options: Any) -> Self:
        """Choose the columns to drop. `options` are those of `Job.compute`."""
        kinds = list(self.drop) if isinstance(self.drop, list | tuple | set) else [self.drop]
        if not all(kind in KINDS for kind in kinds):
            raise InputError(f"drop takes any of {', '.join(KINDS)}, not {self.drop!r}.")
        report = screen(_as_frame(X), slack=self.slack).compute(**options)
        if (report["reason"] == "no rows").any():
            raise InputError("The table has no rows, so every column would be dropped as constant.")
        self.report_, self.n_features_in_ = report, len(report)
        self._by_position = not is_frame(X)
        self.dropped_ = report.index[report[kinds].any(axis="columns")].tolist()
        self.__dict__.pop("feature_names_in_", None)
        if all(isinstance(name, str) for name in report.index):
            self.feature_names_in_ = report.index.to_numpy(object)
        return self

    def transform(self, X: Any) -> Any:
        """Return the kept columns, in the order in which they were fitted."""
        check_is_fitted(self)
        fitted, kept, table = self.report_.index, self._kept(), _as_frame(X)
        if not is_frame(X) or self._by_position:
            if len(table.columns) != len(fitted):
                raise InputError(
                    f"X has {len(table.columns)} features, but ColumnScreen is expecting "
                    f"{len(fitted)} features as input."
                )
            if not is_frame(X):
                return _as_array(X)[:, kept]
            chosen = X.iloc[:, np.flatnonzero(kept).tolist()]
            chosen.columns = self.get_feature_names_out().tolist()
            return chosen
        names = names_of(table)
        if absent := [name for name in fitted[kept] if name not in names]:
            raise InputError(f"The table lacks columns that were fitted and kept: {absent[:10]}.")
        if new := [name for name in names if name not in fitted]:
            raise InputError(f"The table has columns that were not fitted: {new[:10]}.")
        # By position, since a list of the names True and False would be taken for a mask of rows.
        return table.iloc[:, names.get_indexer(fitted[kept]).tolist()]

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the kept columns."""
        check_is_fitted(self)
        fitted = getattr(self, "feature_names_in_", None)
        names = fitted if input_features is None else input_features
        if names is None:
            names = [f"x{n}" for n in range(self.n_features_in_)]
        if fitted is not None and list(names) != list(fitted):
            raise InputError("input_features is not equal to feature_names_in_.")
        if len(names) != self.n_features_in_:
            raise InputError(f"input_features should have length equal to {self.n_features_in_}.")
        return np.asarray(names, object)[self._kept()]

    def _kept(self) -> np.ndarray:
        return np.asarray(~self.report_.index.isin(self.dropped_))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _as_frame(X: Any) -> Any:
    return X if is_frame(X) else pd.DataFrame(_as_array(X))


def _as_array(X: Any) -> np.ndarray:
    X = exact.unmasked(X, "X")
    try:
        if isinstance(X, list | tuple):
            X = exact.array(X, objects=True)
            X = X.astype(object) if X.dtype.kind in "SU" else X
        return np.asarray(check_array(X, dtype=None, ensure_all_finite=False))
    except (TypeError, ValueError) as error:
        raise InputError(f"X must be a DataFrame or a dense 2-D array. {error}") from None
