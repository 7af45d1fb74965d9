"""The estimator."""

import os
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from shoal.cluster.errors import InputError, whole_number
from shoal.tasks.factors import checks, files, graph, ranking, tables
from shoal.tasks.factors.ranking import Recommendations, Seen


class ALS(BaseEstimator):
    """Factors for implicit feedback, by alternating least squares (Hu, Koren and Volinsky, 2008).

    Parameters
    ----------
    factors : int
        The length of each user's and each item's vector.
    regularization : float
        The weight of the factors' squared length in the loss. Tune it on held-out data.
    iterations : int
        How many times the users, and then the items, are solved for.
    solver : {"cg", "exact"}
        Three conjugate-gradient steps from each row's last factors, or a direct solve.
    random_state : int, NumPy generator or None
        Seeds the items' starting factors.
    dtype : {"float32", "float64"}
        The type of the factors.

    Attributes
    ----------
    user_factors_, item_factors_ : arrays of shape (users, factors) and (items, factors)
        NumPy arrays after a fit on a matrix. After a fit on a table they are xarray objects,
        labelled by id along "user" or "item", whose other dimension is "factor".
    loss_ : float
        `sum(c * (p - score)**2)` over all cells, plus `regularization` times the sum of the
        squares of all factors.

    Examples
    --------
    >>> plays = pd.DataFrame({"who": ["ann", "ann", "bo"], "song": ["one", "two", "one"]})
    >>> ALS(factors=2).fit(plays).recommend("bo", n=2).items.values
    array(['two', nan], dtype=object)
    """

    def __init__(
        self,
        factors: int = 64,
        *,
        regularization: float = 1.0,
        iterations: int = 15,
        solver: str = "cg",
        random_state: Any = 0,
        dtype: Any = "float32",
    ) -> None:
        self.factors = factors
        self.regularization = regularization
        self.iterations = iterations
        self.solver = solver
        self.random_state = random_state
        self.dtype = dtype

    def fit(self, X: Any, y: Any = None, **options: Any) -> Self:
        """Learn the factors.

        Parameters
        ----------
        X : sparse matrix of shape (users, items), Interactions or DataFrame
            A matrix holds confidences, as for `recompute`. A DataFrame has a row for each
            interaction, and stands for `interactions(X)`.
        y : ignored
        **options
            As for `Job.compute`: `scheduler`, `checkpoint`, `progress` and so on.
        """
        factors = whole_number("factors", self.factors, 1)
        iterations = whole_number("iterations", self.iterations, 1)
        dtype, rng = _float_type(self.dtype), _generator(self.random_state)
        if isinstance(X, pd.DataFrame):
            X = tables.interactions(X)
        labelled = isinstance(X, tables.Interactions)
        matrix = checks.confidence_matrix(X.confidence if labelled else X, dtype)
        if 0 in matrix.shape:
            raise InputError(f"A fit needs a user and an item, but the shape is {matrix.shape}.")
        users = tables.checked_ids(X.users, matrix.shape[0], "users") if labelled else None
        items = tables.checked_ids(X.items, matrix.shape[1], "items") if labelled else None
        fitted = graph.alternate(
            matrix,
            (rng.random((matrix.shape[1], factors)) / 100).astype(dtype),
            regularization=self.regularization,
            iterations=iterations,
            solver=self.solver,
        ).compute(**options)
        seen = Seen(matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32))
        return self._keep(
            files.Model(
                {}, fitted.user_factors, fitted.item_factors, seen, fitted.loss, users, items
            )
        )

    def recommend(
        self, users: Any = None, n: int = 10, *, filter_seen: bool = True, **options: Any
    ) -> Recommendations:
        """Return the `n` items with the highest scores for one user, many or all.

        Parameters
        ----------
        users : one user or a sequence of them, optional
            Ids after a fit on a table, and row positions after a fit on a matrix. By default, all.
        n : int
        filter_seen : bool
            Leave out the items for which the user had an entry in the fit.
        **options
            As for `Job.compute`.

        Returns
        -------
        Recommendations
            The pair `(items, scores)`. A NaN score marks padding, where too few items are left.
        """
        user_factors, item_factors = self._factors()
        n = whole_number("n", n, 1)
        known = pd.RangeIndex(len(user_factors)) if self._users is None else self._users
        rows = np.arange(len(known)) if users is None else _find_rows(users, known)
        single, rows = rows.ndim == 0, rows.reshape(-1)
        seen = self._seen if filter_seen else None
        if len(rows) > ranking.batch_size(len(item_factors)) or (options and len(rows)):
            job = ranking.rank(rows, user_factors, item_factors, seen, n)
            items, scores = job.compute(**options)
        else:  # A run would take longer to start than one batch takes.
            items, scores = ranking.rank_batch(
                rows, user_factors=user_factors, item_factors=item_factors, seen=seen, n=n
            )
        if self._users is not None and self._items is not None:
            ids = self._items[items.ravel()].to_numpy(object, copy=True).reshape(items.shape)
            labels = {"user": self._users[rows], "rank": np.arange(1, n + 1)}
            ids[items == ranking.NO_ITEM] = np.nan
            items, scores = _labelled("item", ids, labels), _labelled("score", scores, labels)
        return Recommendations(items[0], scores[0]) if single else Recommendations(items, scores)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the settings, factors, ids and seen items to one file, for `ALS.load`."""
        user_factors, item_factors = self._factors()
        seed = self.random_state
        settings = {
            "factors": int(self.factors),
            "regularization": float(self.regularization),
            "iterations": int(self.iterations),
            "solver": self.solver,
            "random_state": int(seed) if isinstance(seed, Integral) else None,
            "dtype": _float_type(self.dtype).name,
        }
        model = files.Model(
            settings, user_factors, item_factors, self._seen, self.loss_, self._users, self._items
        )
        files.write_model(model, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Return the model that `save` or `shoal factors fit` wrote. No code in it is run."""
        model = files.read_model(path)
        estimator = cls()
        if unknown := model.settings.keys() - estimator.get_params():
            raise InputError(f"{path} has the unknown setting {min(unknown)!r}. Upgrade shoal.")
        return estimator.set_params(**model.settings)._keep(model)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _keep(self, model: files.Model) -> Self:
        self.user_factors_: Any = model.user_factors
        self.item_factors_: Any = model.item_factors
        if model.users is not None:
            numbers = np.arange(model.user_factors.shape[1])
            by_user = {"user": model.users, "factor": numbers}
            by_item = {"item": model.items, "factor": numbers}
            self.user_factors_ = _labelled("user_factors", model.user_factors, by_user)
            self.item_factors_ = _labelled("item_factors", model.item_factors, by_item)
        self.loss_ = model.loss
        self._seen, self._users, self._items = model.seen, model.users, model.items
        self._shape = (len(model.user_factors), len(model.item_factors))
        return self

    def _factors(self) -> tuple[np.ndarray, np.ndarray]:
        check_is_fitted(self)
        users, items = np.asarray(self.user_factors_), np.asarray(self.item_factors_)
        # Anyone may assign to these, and a kernel indexes them with the seen items.
        if (len(users), len(items)) != self._shape:
            raise InputError(
                f"The factors have {len(users)} users and {len(items)} items, but the fit had "
                f"{self._shape[0]} and {self._shape[1]}. Fit again."
            )
        return users, items


def _find_rows(users: Any, known: pd.Index) -> np.ndarray:
    """Return the positions of one user or of many, in an array of the same shape."""
    wanted = np.asarray(users, object)
    if wanted.ndim > 1:
        raise InputError(f"users must be one user or a sequence, not of shape {wanted.shape}.")
    rows = np.empty(wanted.shape, np.int64)
    for place, user in np.ndenumerate(wanted):
        is_id = isinstance(user, str | Real) and not isinstance(user, bool)
        if not is_id or user not in known:
            examples = ", ".join(map(repr, known[:3].tolist()))
            raise InputError(
                f"The model has no user {user!r}. Its {len(known):,} users begin with {examples}."
            )
        rows[place] = known.get_loc(user)
    return rows


def _labelled(name: str, values: np.ndarray, labels: dict[str, Any]) -> xr.DataArray:
    coordinates = {dimension: np.asarray(index) for dimension, index in labels.items()}
    return xr.DataArray(values, coordinates, list(labels), name)


def _float_type(dtype: Any) -> np.dtype:
    for known in (np.dtype(np.float32), np.dtype(np.float64)):
        if dtype in (known.name, known.type):
            return known
    raise InputError(f"dtype must be 'float32' or 'float64', not {dtype!r}.")


def _generator(random_state: Any) -> Any:
    if isinstance(random_state, np.random.Generator | np.random.RandomState):
        return random_state
    seed = None if random_state is None else whole_number("random_state", random_state)
    return np.random.default_rng(seed)
