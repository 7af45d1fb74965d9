"""The estimator."""

import os
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from shoal._errors import InputError, whole_number
from shoal.pipeline import Job
from shoal.tasks.factors import evaluation, fold_in
from shoal.tasks.factors.fit.prepare import Fit
from shoal.tasks.factors.io import model_file
from shoal.tasks.factors.model import Model, Side
from shoal.tasks.factors.recommend import pairs, queries
from shoal.tasks.factors.recommend.audience import audience_of
from shoal.tasks.factors.recommend.popular import Popularity
from shoal.tasks.factors.recommend.queries import Neighbours, Recommendations
from shoal.tasks.factors.recommend.table import table_job
from shoal.tasks.factors.settings import Settings


class ALS(BaseEstimator):
    """Factors for implicit feedback, by alternating least squares (Hu, Koren and Volinsky, 2008).

    A fit minimises `sum(c * (p - user @ item)**2)` over all cells, plus `regularization` times the
    sum of all factors squared. A like has the preference `p = 1`, and a dislike `p = 0`. A cell
    that is not stored has `p = 0` and the confidence `c = 1`. With no like and no features, a user
    or an item gets zero factors. The result has the same bits on any scheduler.

    With `item_features`, the items' penalty is `item_regularization` times
    `|items - features @ W - constant|**2 + feature_regularization * |W|**2`, and `W` and the
    constant are refitted after each half-step. Likewise for users.

    Parameters
    ----------
    factors : int
        The length of each user's and each item's vector.
    regularization : float
        The weight of the factors' squared length in the loss. It is not scaled by the length of a
        row. Tune it on held-out data.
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
        table. A negative value is a dislike, with the confidence that `-v` would have. Under
        "given", a stored zero leaves its cell out of the loss.
    alpha, epsilon : float
    item_regularization : float, optional
        In place of `regularization`, for the items.
    feature_regularization : float
        The ridge penalty of the regression of factors on side features.
    random_state : int, NumPy generator or None
        Seeds the items' starting factors.
    dtype : {"float32", "float64"}
        The type of the factors. A float32 half-step whose condition number may pass a million, as
        with raw counts in the hundreds of thousands, is computed in float64, which is slower.
    like_threshold : float, optional
        The least value that is a like, such as 4 stars. A pair with less weighs no more than an
        empty cell, but counts as seen. A pair's value is then that of its highest row, not their
        sum. It holds for `evaluate`, `history` and folding in too.

    Attributes
    ----------
    user_factors_, item_factors_ : arrays of shape (users, factors) and (items, factors)
        NumPy arrays after a fit on a matrix. After a fit on a table they are xarray objects,
        labelled by id along "user" or "item", whose other dimension is "factor".
    losses_ : array
        After each iteration, `sum(c * (p - score)**2)` over all cells, plus the penalties. It
        comes from the solver's sums, so a loss near zero has few right digits in float32.
    loss_ : float
        The last of these.

    Examples
    --------
    >>> plays = pd.DataFrame({"who": ["ann", "ann", "bo"], "song": ["one", "two", "one"]})
    >>> ALS(factors=2).fit(plays).recommend("bo", n=2).items.values
    array(['two', nan], dtype=object)
    """

    like_threshold: float | None = None  # For pickles from before there was one.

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
        like_threshold: float | None = None,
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
        self.like_threshold = like_threshold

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
            gives, a Dask frame, or files of 32 MB or more. The model's copy of such parts is mapped
            from files in `TMPDIR`. Files that the workers cannot see are read here, with a warning.
        y : ignored
        user_features, item_features : DataFrame, array or sparse matrix, optional
            A row of numbers for each user or item. That side's factors are pulled towards a linear
            function of them, which is learned too. If `X` has ids, a DataFrame's index holds them.
        warm_start : ALS, optional
            A fitted model whose factors to start from, matched by id or else by position.
        **options
            As for `Job.compute`: `scheduler`, `checkpoint`, `progress` and so on. A checkpoint
            holds each side's latest factors. A rerun may ask for more `iterations`, and is stale
            if anything else differs.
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
        unknown: str | None = None,
        **options: Any,
    ) -> Recommendations:
        """Return the `n` items with the highest scores for one user, many or all.

        Ranking is exact, and ties go to the earlier item. A call for up to 12 users with no option
        starts no job, and gives the very scores that a larger call would.

        Parameters
        ----------
        users : one user or a sequence of them, optional
            Ids after a fit on a table, and row positions after a fit on a matrix. By default, all.
        n : int
        filter_seen : bool
            Leave out the items for which the user has an entry, liked or not.
        exclude, among : sequences of items, optional
            Items never to recommend, and the only items to choose from. Ids that the model lacks
            are passed over.
        history : as `X` in the fit, optional
            Recommend for these users, solved for from these interactions, in place of the model's
            own. The model is not changed. One of `users` who is not in it is refused, unless
            `unknown` is "popular".
        unknown : {"popular", "error"}, optional
            What a user gets whom the model lacks, or who likes none of its items in `history`: the
            most liked items, or an `InputError`. By default the most liked items, unless there are
            several users and all are unknown, which suggests a wrong column. Text in place of
            integer ids, or the reverse, is always refused.
        **options
            As for `Job.compute`.

        Returns
        -------
        Recommendations
            The pair `(items, scores)`. A NaN score marks padding, where too few items are left.
            Its attribute `popular` marks the users who got the most liked items.
        """
        model = self._current()
        allowed = queries.allowed_of(model.items, exclude, among)
        audience = audience_of(model, users, unknown, history, options)
        return queries.recommend(
            audience, self._popularity, n, filter_seen=filter_seen, allowed=allowed, options=options
        )

    def recommendations(
        self,
        users: Any = None,
        n: int = 10,
        *,
        filter_seen: bool = True,
        exclude: Any = None,
        among: Any = None,
        unknown: str | None = None,
    ) -> Job:
        """Describe what `recommend` finds as a job of tables, which workers can write themselves.

        Returns
        -------
        Job
            Of DataFrames with the columns `user`, `rank`, `item`, `score` and `popular`, and no
            padding. Use its `to_parquet`, or `shoal.data.write_rows`.
        """
        model = self._current()
        return table_job(
            audience_of(model, users, unknown, None, {}),
            self._popularity,
            n=min(whole_number("n", n, 1), model.shape[1]),
            filter_seen=filter_seen,
            allowed=queries.allowed_of(model.items, exclude, among),
        )

    def score_pairs(self, users: Any, items: Any) -> Any:
        """Return the score of each user for the item beside it, whether or not they have seen it.

        Parameters
        ----------
        users, items : sequences of one length
            Either may be a single id, which then goes with each of the others.

        Returns
        -------
        array, or a number for a single pair
            The products of the factors, as `recommend` ranks them. NaN where the model lacks the
            user or the item.
        """
        return pairs.score_pairs(self._current(), users, items)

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

        The arguments and the pair `(ids, similarities)` are like those of `recommend`. Zero factors
        have no neighbours, and an item that the model lacks is refused.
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

        Items that the model lacks are left out. Each call copies the model's interactions, so fold
        in many users at once, or use `history` in `recommend` for a visitor.

        Parameters
        ----------
        X : as in the fit, optional
            All interactions of these users, which replace any that the model has.
        users : sequence of positions, optional
            Where a matrix's rows belong. By default, after the last user.
        features : as `user_features` in the fit, optional
            Without `X`, those users whom the model lacks get the factors that these predict. With
            `X`, the prediction is their prior. With `X` alone, the prior is the users' mean.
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

        A like counts if it is new to its user, and that user had interactions in the fit. A like
        of an item that the model lacks is a miss. With `k` as the smaller of `n` and a user's
        likes, NDCG is against `k` hits at the top, and average precision is divided by `k`.
        Precision is all hits over the sum of `k`, as in implicit. The rest are means over users.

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
        and measured on the rest. A matrix counts as the fit's own users only if it has the fit's
        shape and shares no cell with it.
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

    @cached_property
    def _popularity(self) -> Popularity:
        return Popularity(self._model)

    def _keep(self, model: Model) -> Self:
        self._model = model
        self.__dict__.pop("_popularity", None)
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
