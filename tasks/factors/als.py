"""The estimator."""

import os
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from shoal._errors import InputError
from shoal.pipeline import Job
from shoal.tasks.factors import evaluation, fold_in
from shoal.tasks.factors.fit.prepare import Fit
from shoal.tasks.factors.io import model_file
from shoal.tasks.factors.model import Model, Side
from shoal.tasks.factors.recommend import queries
from shoal.tasks.factors.recommend.queries import Neighbours, Recommendations
from shoal.tasks.factors.settings import Settings


class ALS(BaseEstimator):
    """Factors for implicit feedback, by alternating least squares (Hu, Koren and Volinsky, 2008).

    Parameters
    ----------
    factors : int
        The length of each user's and each item's vector.
    regularization : float
        The weight of the factors' squared length in the loss. Tune it on held-out data.
    iterations : int
        The most times that the users, and then the items, are solved for.
    solver : {"cg", "exact"}
        Conjugate gradients from each row's last factors, or a direct solve.
    cg_steps : int
        Conjugate-gradient steps for each row in each iteration.
    tolerance : float
        If above 0, stop once an iteration lowers the loss by no more than this share.
    confidence : {"given", "linear", "log"}, optional
        A value `v` has the confidence `alpha * v`, `1 + alpha * v`, or
        `1 + alpha * log(1 + v / epsilon)`. By default "given" for a matrix, and "linear" for a
        table. A negative value is a dislike, with the confidence that `-v` would have.
    alpha, epsilon : float
    item_regularization : float, optional
        In place of `regularization`, for the items.
    feature_regularization : float
        The ridge penalty of the regression of factors on side features.
    random_state : int, NumPy generator or None
        Seeds the items' starting factors.
    dtype : {"float32", "float64"}
        The type of the factors.

    Attributes
    ----------
    user_factors_, item_factors_ : arrays of shape (users, factors) and (items, factors)
        NumPy arrays after a fit on a matrix. After a fit on a table they are xarray objects,
        labelled by id along "user" or "item", whose other dimension is "factor".
    losses_ : array
        After each iteration, `sum(c * (p - score)**2)` over all cells, plus the penalties.
    loss_ : float
        The last of these.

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
        cg_steps: int = 3,
        tolerance: float = 0.0,
        confidence: str | None = None,
        alpha: float = 1.0,
        epsilon: float = 1.0,
        item_regularization: float | None = None,
        feature_regularization: float = 0.01,
        random_state: Any = 0,
        dtype: Any = "float32",
    ) -> None:
        self.factors = factors
        self.regularization = regularization
        self.iterations = iterations
        self.solver = solver
        self.cg_steps = cg_steps
        self.tolerance = tolerance
        self.confidence = confidence
        self.alpha = alpha
        self.epsilon = epsilon
        self.item_regularization = item_regularization
        self.feature_regularization = feature_regularization
        self.random_state = random_state
        self.dtype = dtype

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        user_features: Any = None,
        item_features: Any = None,
        warm_start: "ALS | None" = None,
        **options: Any,
    ) -> Self:
        """Learn the factors.

        Parameters
        ----------
        X : sparse matrix of shape (users, items), Interactions, table or path
            A table has a row for each interaction, and stands for `interactions(X)`. It is a
            DataFrame, or parts that stay on the workers: a job of DataFrames, such as `read_table`
            gives, a Dask frame, or files of 32 MB or more.
        y : ignored
        user_features, item_features : DataFrame, array or sparse matrix, optional
            A row of numbers for each user or item. That side's factors are pulled towards a linear
            function of them, which is learned too. If `X` has ids, a DataFrame's index holds them.
        warm_start : ALS, optional
            A fitted model whose factors to start from, matched by id or else by position.
        **options
            As for `Job.compute`: `scheduler`, `checkpoint`, `progress` and so on.
        """
        if not isinstance(warm_start, ALS | None):
            raise InputError(f"warm_start must be a fitted ALS, not a {type(warm_start).__name__}.")
        settings, features = Settings.checked(self.get_params()), (user_features, item_features)
        earlier = None if warm_start is None else warm_start._current()
        return self._keep(Fit(settings, self.random_state, options, features, earlier).run(X))

    def recommend(
        self,
        users: Any = None,
        n: int = 10,
        *,
        filter_seen: bool = True,
        exclude: Any = None,
        among: Any = None,
        history: Any = None,
        **options: Any,
    ) -> Recommendations:
        """Return the `n` items with the highest scores for one user, many or all.

        Parameters
        ----------
        users : one user or a sequence of them, optional
            Ids after a fit on a table, and row positions after a fit on a matrix. By default, all.
        n : int
        filter_seen : bool
            Leave out the items for which the user has an entry.
        exclude, among : sequences of items, optional
            Items never to recommend, and the only items to choose from.
        history : as `X` in the fit, optional
            Recommend for these users, solved for from these interactions, in place of the model's
            own. The model is not changed.
        **options
            As for `Job.compute`.

        Returns
        -------
        Recommendations
            The pair `(items, scores)`. A NaN score marks padding, where too few items are left.
        """
        return queries.recommend(
            self._current(),
            users,
            n,
            filter_seen=filter_seen,
            exclude=exclude,
            among=among,
            history=history,
            options=options,
        )

    def recommendations(
        self,
        users: Any = None,
        n: int = 10,
        *,
        filter_seen: bool = True,
        exclude: Any = None,
        among: Any = None,
    ) -> Job:
        """Describe what `recommend` finds as a job of tables, which workers can write themselves.

        Returns
        -------
        Job
            Of DataFrames with the columns `user`, `rank`, `item` and `score`, and no padding. Use
            its `to_parquet`, or `shoal.data.write_rows`.
        """
        return queries.recommendations(
            self._current(), users, n, filter_seen=filter_seen, exclude=exclude, among=among
        )

    def similar_items(
        self,
        items: Any = None,
        n: int = 10,
        *,
        exclude: Any = None,
        among: Any = None,
        **options: Any,
    ) -> Neighbours:
        """Return the `n` other items whose factors have the highest cosine with each item's.

        The arguments and the pair `(ids, similarities)` are like those of `recommend`.
        """
        side = self._current().items
        return queries.similar(side, items, n, exclude=exclude, among=among, options=options)

    def similar_users(
        self,
        users: Any = None,
        n: int = 10,
        *,
        exclude: Any = None,
        among: Any = None,
        **options: Any,
    ) -> Neighbours:
        """Return the `n` most similar other users, as `similar_items` does for items."""
        side = self._current().users
        return queries.similar(side, users, n, exclude=exclude, among=among, options=options)

    def explain(self, user: Any, item: Any) -> pd.Series:
        """Return what each item that the user liked adds to this item's score, largest first.

        They sum to the score of the user's exact factors, given the items' as they are now, but for
        any pull of `user_features`.
        """
        return queries.explain(self._current(), user, item)

    def fold_in_users(
        self, X: Any = None, *, users: Any = None, features: Any = None, **options: Any
    ) -> Self:
        """Add users, or solve for known ones again, with the items' factors held as they are.

        Parameters
        ----------
        X : as in the fit, optional
            All interactions of these users, which replace any that the model has.
        users : sequence of positions, optional
            Where a matrix's rows belong. By default, after the last user.
        features : as `user_features` in the fit, optional
            Without `X`, those users whom the model lacks get the factors that these predict.
        **options
            As for `Job.compute`.
        """
        return self._keep(fold_in.fold_in(self._current(), "user", X, users, features, options))

    def fold_in_items(
        self, X: Any = None, *, items: Any = None, features: Any = None, **options: Any
    ) -> Self:
        """Add items, as `fold_in_users` adds users. A matrix has a column for each of them."""
        return self._keep(fold_in.fold_in(self._current(), "item", X, items, features, options))

    def evaluate(self, test: Any, n: int = 10, **options: Any) -> dict[str, float]:
        """Measure how well each user's top `n` finds their likes in `test`, as from `split`.

        Returns
        -------
        dict
            `ndcg`, `map`, `precision` and `recall`; `popularity_ndcg`, for the same users given
            the most liked items that they have not seen; and how many `users` were measured.
        """
        return evaluation.evaluate(self._current(), test, n, options)

    def score(self, X: Any, y: Any = None) -> float:
        """Return NDCG@10 on held-out interactions, which is what a parameter search maximises.

        A user whom the model does not know is folded in from four in five of their interactions,
        and measured on the rest.
        """
        return evaluation.score(self._current(), X)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit's settings, factors, ids and interactions to one file, for `ALS.load`."""
        model_file.write_model(self._current(), path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Return the model that `save` or `shoal factors fit` wrote. No code in it is run."""
        model = model_file.read_model(path)
        return cls(**model.settings._asdict())._keep(model)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _keep(self, model: Model) -> Self:
        self._model = model
        self.user_factors_ = model.users.shown_factors()
        self.item_factors_ = model.items.shown_factors()
        self.losses_, self.loss_ = np.array(model.losses), model.losses[-1]
        return self

    def _current(self) -> Model:
        """Return the model with the factors that the attributes hold: anyone may assign to them."""
        if not hasattr(self, "_model"):
            check_is_fitted(self)
        users = _with_factors(self._model.users, self.user_factors_)
        items = _with_factors(self._model.items, self.item_factors_)
        return Model(self._model.settings, users, items, self._model.seen, self._model.losses)


def _with_factors(side: Side, shown: Any) -> Side:
    if shown is side.factors:
        return side
    shown = getattr(shown, "data", shown) if hasattr(shown, "dims") else shown
    factors = np.ascontiguousarray(shown, side.factors.dtype)
    if factors.shape != side.factors.shape:  # Kernels trust it.
        raise InputError(
            f"{side.kind}_factors_ has the shape {factors.shape}, but the model's is "
            f"{side.factors.shape}. Fit again."
        )
    return side._replace(factors=factors)
