"""Factors for users and items that a fit has not seen, with the other side held as it is."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from shoal._errors import InputError
from shoal.tasks.factors import _recompute
from shoal.tasks.factors.data import interactions
from shoal.tasks.factors.data.features import checked_features, prior_of
from shoal.tasks.factors.data.ids import are_integers, checked_ids, match
from shoal.tasks.factors.kernels.arrays import Rows, entry_rows
from shoal.tasks.factors.model import Model, Side

#: Up to this many multiplications are not worth sending to workers.
_SMALL_WORK = 1e9


def fold_in(
    model: Model, kind: str, X: Any, positions: Any, features: Any, options: dict[str, Any]
) -> Model:
    """Return the model with the users or items of `X` and `features` added, or replaced."""
    own, other = _own_and_other(model, kind)
    if positions is not None and (model.has_ids or X is None):
        raise InputError(
            f"{kind}s gives the positions of a matrix's {kind}s, and here is no matrix."
        )
    if X is not None:
        matrix, ids = histories(model, kind, X)
        prior = None if features is None else _prior(own, features, ids, matrix.shape[0])
        factors = solve(model, kind, matrix, prior, options)
    elif features is not None:
        ids = _ids_lacking(own, features)
        factors = _prior(own, features, ids, None)
        matrix = sparse.csr_array((len(factors), len(other.factors)), dtype=own.factors.dtype)
    else:
        raise InputError(f"Give the {kind}s' interactions, their features, or both.")
    if ids is None:
        places = _checked_positions(positions, len(own.factors), len(factors), kind)
    else:
        places = match(ids, own.known)
        new = ids[places < 0]
        places[places < 0] = len(own.factors) + np.arange(len(new))
        own = own._replace(ids=_extended(own.known, new, kind))
    return with_rows(model, own, places, factors, matrix)


def histories(
    model: Model, kind: str, X: Any, *, may_know_none: bool = False
) -> tuple[sparse.csr_array, Any]:
    """Return confidences with a row for each user or item in `X`, and those rows' ids.

    The columns are the model's other side. What the model does not know of that is left out.
    """
    _, other = _own_and_other(model, kind)
    matrix, ids, other_ids = same_form(model, X)
    if kind == "item":
        matrix, ids, other_ids = matrix.T.tocsr(), other_ids, ids
    if ids is None:
        if matrix.shape[1] != len(other.factors):
            raise InputError(
                f"X is users by items, and needs all {len(other.factors):,} of the model's "
                f"{other.kind}s, not {matrix.shape[1]:,}."
            )
        return matrix, None
    columns = match(other_ids, other.known)[matrix.indices]
    known = columns >= 0
    if not known.any() and not (
        may_know_none and are_integers(other_ids) == are_integers(other.known)
    ):
        raise InputError(
            f"The model knows none of the table's {other.kind}s, such as "
            f"{other_ids[:1].tolist()}. Its own are like {other.known[:1].tolist()}. "
            "Check the table's columns."
        )
    cells = (entry_rows(matrix)[known], columns[known])
    return sparse.csr_array((matrix.data[known], cells), (len(ids), len(other.factors))), ids


def same_form(model: Model, X: Any) -> interactions.Confidences:
    """Check and weight interactions, which must have ids if and only if the fit's had."""
    given = interactions.confidences(X, model.settings)
    if (given.users is not None) != model.has_ids:
        form = "a table of ids" if model.has_ids else "a matrix"
        raise InputError(f"The model was fitted on {form}, so it needs {form} here.")
    return given


def solve(
    model: Model, kind: str, matrix: sparse.csr_array, prior: Any, options: dict[str, Any]
) -> np.ndarray:
    """Return the exact factors of rows from `histories`."""
    own, other = _own_and_other(model, kind)
    width = own.factors.shape[1]
    if prior is None and own.weights is not None:  # With no features, the best guess is the mean.
        prior = np.tile(own.factors.mean(axis=0, dtype=np.float64), (matrix.shape[0], 1))
    regularization = model.settings.regularization_of(kind)
    if (matrix.nnz + matrix.shape[0] * width) * width**2 < _SMALL_WORK and not options:
        return _recompute.solve_here(other.factors, matrix, regularization, prior)
    job = _recompute.recompute(other.factors, matrix, regularization=regularization, prior=prior)
    return job.compute(**options)


def with_rows(
    model: Model, own: Side, places: np.ndarray, factors: np.ndarray, matrix: sparse.csr_array
) -> Model:
    """Return the model with these factors and histories at `places`, which leave no gap."""
    count = len(own.factors)
    sources = np.arange(max(count, places.max(initial=-1) + 1))
    sources[places] = count + np.arange(len(places))
    pooled = np.concatenate([own.factors, factors], dtype=own.factors.dtype)
    own = own._replace(factors=pooled[sources])
    seen = model.seen_matrix() if own.kind == "user" else model.seen_matrix().T.tocsr()
    seen = sparse.vstack([seen, matrix], "csr")[sources]
    if own.kind == "user":
        return model._replace(users=own, seen=Rows.of(seen))
    return model._replace(items=own, seen=Rows.of(seen.T.tocsr()))


def _own_and_other(model: Model, kind: str) -> tuple[Side, Side]:
    return (model.users, model.items) if kind == "user" else (model.items, model.users)


def _prior(own: Side, features: Any, ids: Any, count: int | None) -> np.ndarray:
    if own.weights is None:
        raise InputError(
            f"The model cannot use features: it was fitted without {own.kind}_features."
        )
    checked = checked_features("features", features, ids, count)
    return prior_of(checked, own.weights, own.feature_names)


def _ids_lacking(own: Side, features: Any) -> pd.Index | None:
    """Return the ids among the features that are new. Factors that were learned are better."""
    if own.ids is None:
        return None
    if not isinstance(features, pd.DataFrame):
        raise InputError(f"features must be a DataFrame whose index has the new {own.kind}s' ids.")
    ids = checked_ids(features.index, len(features), "rows in features")
    return ids[match(ids, own.ids) < 0]


def _extended(known: pd.Index, new: pd.Index, kind: str) -> pd.Index:
    if len(new) and are_integers(known) and not are_integers(new):
        raise InputError(f"The model's {kind} ids are integers, but {new[0]!r} is text.")
    added = new if are_integers(known) else new.astype(str)
    ids = pd.Index([*known.tolist(), *added.tolist()], name=known.name)
    return checked_ids(ids, len(ids), f"{kind}s")


def _checked_positions(positions: Any, count: int, given: int, kind: str) -> np.ndarray:
    if positions is None:
        return count + np.arange(given)
    places = np.atleast_1d(positions)
    if places.dtype.kind not in "iu" or places.shape != (given,) or len(set(places)) < given:
        raise InputError(f"{kind}s must be {given:,} different whole numbers, one for each in X.")
    if np.any((places < 0) | (places >= count + np.sum(places >= count))):
        raise InputError(f"{kind}s must be among the model's {count:,}, or follow on with no gap.")
    return places.astype(np.int64)
