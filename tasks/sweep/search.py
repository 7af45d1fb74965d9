"""Cross-validating a scikit-learn estimator over a grid, with an item for each fit."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import GridSearchCV, ParameterGrid, check_cv
from sklearn.utils import indexable

from shoal import pipeline
from shoal._errors import InputError
from shoal.tasks.sweep.grids import Point, axes_of, check_size, listed
from shoal.tasks.sweep.results import error_of, parameter_column

# Every fold's row numbers are kept, and sent to every worker.
_MOST_SPLIT_ROWS = 1_000_000_000


@dataclass(frozen=True, eq=False)
class Search:
    """The result of `cross_validate`, under the names that `GridSearchCV` uses.

    Attributes
    ----------
    cv_results_ : DataFrame
        A row for each point, with an ``error`` column too.
    best_index_, best_params_, best_score_
        None if there are several scores and `refit` names none.
    best_estimator_
        Fitted to all the data. None without `refit`.
    """

    cv_results_: Any = field(repr=False)
    best_index_: int | None = None
    best_params_: Point | None = None
    best_score_: float | None = None
    best_estimator_: Any = None


def cross_validate(
    estimator: Any,
    grid: Any,
    X: Any,
    y: Any = None,
    *,
    cv: Any = None,
    scoring: Any = None,
    groups: Any = None,
    params: Mapping[str, Any] | None = None,
    refit: bool | str = True,
    return_train_score: bool = False,
) -> pipeline.Job:
    """Describe `GridSearchCV(estimator, grid, ...).fit(X, y, groups=groups, **params)`.

    The order of the points, the scores and the ranks are scikit-learn's.

    Parameters
    ----------
    grid : dict or list of dicts
        As for `table`. A list of plain dicts, as a `ParameterSampler` gives, is a list of points.
    estimator, cv, scoring, refit, return_train_score
        As for `GridSearchCV`, but `refit` cannot be a function.
    X, y, groups
        As for its `fit`.
    params : dict, optional
        More arguments of the estimator's `fit`, such as ``sample_weight``.

    Returns
    -------
    Job
        Computes a `Search`. Under ``errors="collect"``, a failed fit scores NaN.
    """
    try:
        estimator, product = clone(estimator), ParameterGrid(_parts_of(grid))
        check_scoring(estimator, scoring)
        X, y, groups = indexable(X, y, groups)
        splitter = check_cv(cv, y, classifier=is_classifier(estimator))
        splits = _splits(splitter, product.param_grid, X, y, groups)
        points = list(product)
        for point in points:
            _configured(estimator, point)
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(f"Cannot cross-validate: {error}") from None
    if not points or not splits:
        raise InputError("Cannot cross-validate: the grid has no points, or cv gives no splits.")
    several = isinstance(scoring, list | tuple | set | dict)
    if not isinstance(refit, bool | str) or (several and refit and refit not in scoring):
        raise InputError(
            f"refit must be False, True for one score, or one of several by name, not {refit!r}."
        )
    data = {"estimator": estimator, "X": X, "y": y, "params": dict(params or {})}
    scoring = sorted(scoring) if isinstance(scoring, set) else scoring
    shared = data | {"splits": splits, "scoring": scoring, "return_train_score": return_train_score}
    fits = [(point, fold) for point in points for fold in range(len(splits))]
    job = pipeline.map(_score, fits, shared=shared, name="cross_validate")
    choose = partial(_choose, points, refit, data)
    return job.then(choose).with_facts(points=len(points), folds=len(splits))


def _parts_of(grid: Any) -> Any:
    """Make each lone value an axis of one, so that a list of plain dicts is a list of points."""
    parts = [grid] if isinstance(grid, Mapping) else listed(grid, "The grid")
    return [axes_of(part) if isinstance(part, Mapping) else part for part in parts]


def _splits(splitter: Any, parts: list[Any], X: Any, y: Any, groups: Any) -> list[Any]:
    """Return the folds, unless there are too many, as leaving out every few rows can give."""
    stated = int(getattr(splitter, "get_n_splits", lambda *_: 1)(X, y, groups) or 1)
    check_size(parts, stated, "folds")
    splits: list[Any] = []
    for train, test in splitter.split(X, y, groups):
        rows = np.size(train) + np.size(test)
        if stated * rows > _MOST_SPLIT_ROWS:
            raise InputError(
                f"{stated:,} folds of {rows:,} rows are over the limit of "
                f"{_MOST_SPLIT_ROWS:,} rows in all folds. Use fewer folds."
            )
        splits.append((train, test))
    return splits


def _configured(estimator: Any, point: Point) -> Any:
    return clone(estimator).set_params(**clone(point, safe=False))  # A value may be an estimator.


def _score(
    fit: tuple[Point, int], X: Any, y: Any, params: dict[str, Any], splits: list[Any], **search: Any
) -> dict[str, float]:
    # A search of one point and one fold, so that kernels and weights are treated by its own rules.
    point, fold = fit
    grid = {name: [value] for name, value in point.items()}
    one = GridSearchCV(
        param_grid=grid, cv=[splits[fold]], refit=False, error_score="raise", **search
    )
    results = one.fit(X, y, **params).cv_results_
    return {name[5:]: float(results[name][0]) for name in results if name.startswith("mean_")}


def _refit(point: Point, estimator: Any, X: Any, y: Any, params: dict[str, Any]) -> Any:
    model = _configured(estimator, point)
    X, y = deepcopy((X, y))  # Shared arrays are read-only, and some estimators work in place.
    model.fit(*([X] if y is None else [X, y]), **params)
    return model


def _choose(points: list[Point], refit: bool | str, data: dict[str, Any], fits: list[Any]) -> Any:
    results = _tabulate(points, fits)
    metric = refit if f"rank_test_{refit}" in results else "score"
    if f"rank_test_{metric}" not in results:
        if refit:
            raise InputError(
                "scoring gave several scores. Name one of them as refit, or give False."
            )
        return Search(results)
    best = int(results[f"rank_test_{metric}"].argmin())
    search = Search(results, best, points[best], float(results[f"mean_test_{metric}"][best]))
    if not refit:
        return search
    model = pipeline.map(_refit, [points[best]], shared=data, name="refit")
    return model.then(lambda fitted: replace(search, best_estimator_=fitted[0]))


def _tabulate(points: list[Point], fits: list[Any]) -> Any:
    errors = np.array([error_of(fit) for fit in fits], object).reshape(len(points), -1)
    scores = pd.DataFrame([{} if error_of(fit) else fit for fit in fits])
    if scores.empty:
        raise InputError("every fit failed")
    columns: dict[str, Any] = {}
    for name in scores:
        folds = scores[name].to_numpy().reshape(len(points), -1)
        if name.startswith(("test_", "train_")):
            columns |= {f"split{n}_{name}": fold for n, fold in enumerate(folds.T)}
        means = pd.Series(folds.mean(axis=1))
        columns |= {f"mean_{name}": means, f"std_{name}": folds.std(axis=1)}
        if name.startswith("test_"):
            ranks = means.rank(method="min", ascending=False, na_option="bottom")
            columns[f"rank_{name}"] = ranks.astype("int32")
        if name == "score_time":
            for key in dict.fromkeys(key for point in points for key in point):
                columns[f"param_{key}"] = parameter_column([p.get(key, np.nan) for p in points])
            columns["params"] = points
    columns["error"] = pd.Series([next(filter(None, row), None) for row in errors], dtype="string")
    return pd.DataFrame(columns)
