"""The estimator: it checks its input, and makes the jobs."""

from collections.abc import Sequence
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from shoal import pipeline
from shoal._errors import InputError, one_of, real_number, whole_number
from shoal.pipeline import Job, exact
from shoal.pipeline.io.tables import find_ids, one_spelling
from shoal.tasks.bandits import policies
from shoal.tasks.bandits.neighbours import METRICS, Neighbourhood, sketch_of
from shoal.tasks.bandits.policies import LINEAR, POLICIES, Log, Nearby, Overall, Policy

_BATCH, _BATCH_SCORES = 8192, 1 << 23
_MOST_CELLS = 1_000_000_000
#: Sums of squares of numbers below this are finite.
_LARGEST = 1e100


class Decisions(NamedTuple):
    """A row for each query, under the index of the queries if they have one.

    Attributes
    ----------
    arms : Series
        The chosen arms.
    scores : DataFrame
        A column for each arm.
    """

    arms: pd.Series
    scores: pd.DataFrame


class Bandit(BaseEstimator):
    """Chooses arms, from a log of contexts, arms and rewards.

    Parameters
    ----------
    policy
        "greedy", "ucb1", "thompson" or "softmax", which look only at rewards; or "lingreedy",
        "linucb" or "lints", which fit a ridge regression on the contexts for each arm.
    arms
        Every arm, in the order that settles ties. By default those of the log, sorted.
    alpha
        The weight of uncertainty in "ucb1", "linucb" and "lints".
    epsilon
        The probability of choosing any arm, whatever the scores.
    tau
        The temperature of "softmax".
    regularization
        The ridge penalty.
    n_neighbors, radius
        With either, the policy is fitted anew for each query, to its neighbours in the log.
    metric
        The distance between contexts, by SciPy's name.
    fallback
        Each arm's probability for a query without neighbours. By default they are equal.
    random_state
        A query's draws depend only on this, the number of the call and the query's row.

    Attributes
    ----------
    arms_ : Index
        The arms, in the order of the scores.
    n_features_in_ : int
        0 if contexts are unused.
    calls_ : int
        The calls of `decide` and `predict` since `fit`.

    Notes
    -----
    With M = regularization * I + X'X and b = inv(M) X'y over an arm's rows, the scores are:

    - "greedy": the mean reward, or 0 without history.
    - "ucb1": that plus alpha * sqrt(2 ln(n) / n_arm), or infinity without history.
    - "thompson": a draw from Beta(1 + wins, 1 + losses).
    - "softmax": a probability in proportion to exp(mean / tau).
    - "lingreedy": x b. "linucb" adds alpha * sqrt(x' inv(M) x).
    - "lints": x b, with b drawn from Normal(b, alpha**2 inv(M)).

    `metric` is "euclidean", which is by far the fastest, or "braycurtis", "canberra", "chebyshev",
    "cityblock", "correlation", "cosine", "hamming", "jaccard" or "sqeuclidean". Of equally near
    rows, the earlier is taken. A query without neighbours has NaN scores.

    Unlike in MABWiser, an arm without history has I / regularization as inv(M), and "ucb1" tries it
    first. Scores under "softmax" and `epsilon` are not random. "lints" does not depend on the
    workers. One query gives an array of one. MABWiser's cluster, LSH and tree neighbourhoods,
    popularity policy and warm starts have no counterpart.

    Examples
    --------
    >>> bandit = Bandit("greedy").fit(None, ["a", "b", "b"], [0, 1, 0])
    >>> bandit.predict(2).tolist()
    ['b', 'b']
    """

    def __init__(
        self,
        policy: str = "linucb",
        *,
        arms: Sequence[Any] | None = None,
        alpha: float = 1.0,
        epsilon: float = 0.0,
        tau: float = 1.0,
        regularization: float = 1.0,
        n_neighbors: int | None = None,
        radius: float | None = None,
        metric: str = "euclidean",
        fallback: Sequence[float] | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.policy = policy
        self.arms = arms
        self.alpha = alpha
        self.epsilon = epsilon
        self.tau = tau
        self.regularization = regularization
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.metric = metric
        self.fallback = fallback
        self.random_state = random_state

    def fit(self, contexts: Any, arms: Any, rewards: Any, **options: Any) -> Self:
        """Learn from a log.

        Parameters
        ----------
        contexts : (rows, features) array or DataFrame
            May be None if the policy is not linear and there is no neighbourhood. A DataFrame's
            columns are later matched by name. Dates are refused: turn them into numbers.
        arms, rewards
            What was chosen in each row, and what it earned.
        **options
            Those of `compute`.
        """
        if (seed := self.random_state) is not None:
            seed = whole_number("random_state", seed)
        table, played, rewards = self._checked_log(contexts, arms, rewards, None)
        self._learn(table, played, rewards, options)
        self._columns = contexts.columns if isinstance(contexts, pd.DataFrame) else None
        self._seed, self.calls_ = np.random.SeedSequence(seed).entropy, 0
        return self

    def partial_fit(self, contexts: Any, arms: Any, rewards: Any, **options: Any) -> Self:
        """Add rows to the log, and fit again. The count of calls goes on."""
        if not hasattr(self, "arms_"):
            return self.fit(contexts, arms, rewards, **options)
        table, played, rewards = self._checked_log(contexts, arms, rewards, self._columns)
        self._check_width(table)
        log = self._log
        played = exact.append([self.arms_[log.arms], played], objects=True)
        table, rewards = np.vstack([log.contexts, table]), np.append(log.rewards, rewards)
        self._learn(table, played, rewards, options)
        return self

    def decide(self, contexts: Any, *, call: int | None = None) -> Job:
        """Score every arm for each query, and choose one.

        Parameters
        ----------
        contexts : (queries, features) array or DataFrame
            Where contexts are unused, a number of queries will do.
        call
            Calls are numbered from 0 and draw afresh. Pass a number to replay that one, or to
            resume its checkpoint in the same process.

        Returns
        -------
        Job
            Of `Decisions`.
        """
        check_is_fitted(self)
        queries = self._checked_queries(contexts)
        if call is None:
            call, self.calls_ = self.calls_, self.calls_ + 1
        entropy = np.random.SeedSequence(self._seed, spawn_key=[whole_number("call", call)])
        model, size = self._model, min(_BATCH, max(_BATCH_SCORES // len(self.arms_), 1))
        if isinstance(model, Nearby):
            size = min(size, model.neighbourhood.batch_size(len(model.log.arms)))
        firsts = range(0, max(len(queries), 1), size)
        key = int(entropy.generate_state(1, np.uint64)[0])
        batches = pipeline.map(
            policies.decide,
            firsts,
            [queries[first : first + size] for first in firsts],
            shared={"model": model, "policy": self._policy, "key": key},
            name="bandits",
            releases_gil=True,
        )
        index = contexts.index if isinstance(contexts, pd.DataFrame) else None
        return batches.then(partial(_gather, self.arms_, index)).with_facts(queries=len(queries))

    def predict(self, contexts: Any, *, call: int | None = None, **options: Any) -> np.ndarray:
        """Return each query's arm: `decide`, computed with these options."""
        return self.decide(contexts, call=call).compute(**options).arms.to_numpy(copy=True)

    def _checked_log(
        self, contexts: Any, arms: Any, rewards: Any, columns: Any
    ) -> tuple[np.ndarray, pd.Index, np.ndarray]:
        one_of("policy", self.policy, POLICIES)
        played, rewards = _labels("The log's arms", arms), _numbers("rewards", rewards, 1)
        used = self.policy in LINEAR or self.n_neighbors is not None or self.radius is not None
        table = _table(contexts, columns) if used else np.zeros((len(rewards), 0))
        if not len(table) == len(played) == len(rewards):
            raise InputError(
                f"The log has {len(played)} arms and {len(rewards)} rewards"
                f"{f' for {len(table)} contexts' if used else ''}. It needs as many of each."
            )
        if self.policy == "thompson" and (odd := (rewards != 0) & (rewards != 1)).any():
            row = np.argmax(odd)
            raise InputError(
                f'"thompson" needs rewards of 0 or 1: rewards[{row}] is {rewards[row]}.'
            )
        return table, played, rewards

    def _checked_queries(self, contexts: Any) -> np.ndarray:
        if self.n_features_in_:
            contexts = _table(contexts, self._columns)
            self._check_width(contexts)
        is_number = isinstance(contexts, Integral) or not hasattr(contexts, "__len__")
        count = whole_number("The number of queries", contexts) if is_number else len(contexts)
        if count * len(self.arms_) > _MOST_CELLS:
            raise InputError(
                f"{count:,} queries of {len(self.arms_):,} arms are over the limit of "
                f"{_MOST_CELLS:,} scores. Ask in several calls."
            )
        return contexts if self.n_features_in_ else np.zeros((count, 0))

    def _check_width(self, table: np.ndarray) -> None:
        if table.shape[1] != self.n_features_in_:
            raise InputError(
                f"contexts has {table.shape[1]} features, and the log had {self.n_features_in_}."
            )

    def _learn(
        self, table: np.ndarray, played: pd.Index, rewards: np.ndarray, options: Any
    ) -> None:
        if self.arms is None:
            arms = pd.factorize(one_spelling(played.unique()), sort=True)[1]
        else:
            arms = _labels("arms", self.arms)
        if not len(arms) or not arms.is_unique:
            raise InputError(f"arms must list one or more arms, each once, not {list(arms)}.")
        if self.arms is None and (again := arms.map(str).duplicated()).any():
            raise InputError(
                f"The log has the arm {arms[again][0]} as text and as a number. Give arms one type."
            )
        log = Log(table, find_ids(played, arms), rewards)
        if (unknown := log.arms < 0).any():
            row = int(np.argmax(unknown))
            raise InputError(
                f"Row {row} of the log has the arm {played.tolist()[row]!r}: add it to arms."
            )
        fits = len(arms) if self.n_neighbors is None and self.radius is None else 1
        if self.policy in LINEAR and fits * table.shape[1] ** 2 > _MOST_CELLS:
            raise InputError(
                f"{len(arms):,} arms of {table.shape[1]:,} features are over the limit of "
                f"{_MOST_CELLS:,} for arms * features**2. Check that the log is (contexts, arms, "
                "rewards) with a row for each choice, or use fewer features."
            )
        policy, neighbourhood = self._checked_policy(len(arms)), self._neighbourhood(table)
        groups = [] if neighbourhood else _rows_of_each(log.arms, len(arms))
        summaries = pipeline.map(
            policies.summarise,
            [table[rows] for rows in groups],
            [rewards[rows] for rows in groups],
            shared={"policy": policy},
            name="bandits_fit",
            releases_gil=True,
        ).then(_stack)
        stacked = summaries.compute(**options)
        self._model = Nearby(log, neighbourhood) if neighbourhood else Overall(*stacked)
        self._log, self._policy = log, policy
        self.arms_, self.n_features_in_ = arms, table.shape[1]

    def _checked_policy(self, arms: int) -> Policy:
        if real_number("epsilon", self.epsilon, 0) > 1:
            raise InputError(f"epsilon must be a probability, not {self.epsilon}.")
        fallback = np.full(arms, 1 / arms)
        if self.fallback is not None:
            fallback = _numbers("fallback", self.fallback, 1)
        if len(fallback) != arms or fallback.min() < 0 or abs(fallback.sum() - 1) > 1e-6:
            raise InputError(f"fallback must be {arms} probabilities that add up to 1.")
        return Policy(
            self.policy,
            real_number("alpha", self.alpha, 0),
            float(self.epsilon),
            real_number("tau", self.tau, 0, exclusive=True),
            real_number("regularization", self.regularization, 0, exclusive=True),
            fallback,
        )

    def _neighbourhood(self, table: np.ndarray) -> Neighbourhood | None:
        count, radius = self.n_neighbors, self.radius
        one_of("metric", self.metric, METRICS)
        if count is None and radius is None:
            return None
        if count is not None and radius is not None:
            raise InputError("Give n_neighbors or radius, not both.")
        return Neighbourhood(
            None if count is None else whole_number("n_neighbors", count, 1),
            None if radius is None else real_number("radius", radius, 0),
            self.metric,
            sketch_of(table) if self.metric == "euclidean" else None,
        )


def _numbers(name: str, given: Any, dimensions: int) -> np.ndarray:
    # NumPy would count dates in whatever unit they have, and a missing one as -9e18.
    types = given.dtypes if isinstance(given, pd.DataFrame) else [getattr(given, "dtype", None)]
    if odd := [own for own in types if getattr(own, "kind", "") in ("m", "M", "c")]:
        raise InputError(f"{name} must be real numbers, not {odd[0]}. Convert them first.")
    given = exact.unmasked(given, name)
    try:
        values = np.array(given, np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be a dense array of numbers: {error}") from None
    if values.ndim != dimensions:
        wanted = "(rows, features)" if dimensions == 2 else "a list of numbers"
        raise InputError(f"{name} must be {wanted}, not of shape {values.shape}.")
    if not (fine := np.abs(values) < _LARGEST).all():
        place = np.argwhere(~fine)[0].tolist()
        raise InputError(
            f"{name}{place} is {values[tuple(place)]}: it must be finite and below 1e100."
        )
    return values


def _table(contexts: Any, columns: Any) -> np.ndarray:
    if contexts is None:
        raise InputError("Linear policies and neighbourhoods need contexts.")
    if isinstance(contexts, pd.DataFrame) and columns is not None:
        if missing := [name for name in columns if name not in contexts]:
            raise InputError(f"contexts has no column {missing[0]!r}, which the log had.")
        contexts = contexts if contexts.columns.equals(columns) else contexts[columns]
    table = _numbers("contexts", contexts, 2)
    if not table.shape[1]:
        raise InputError("contexts must have at least one feature.")
    return table


def _labels(name: str, given: Any) -> pd.Index:
    if not pd.api.types.is_list_like(given, allow_sets=False) or getattr(given, "ndim", 1) != 1:
        raise InputError(f"{name} must be a list of names or numbers.")
    given = exact.unmasked(given, name)
    is_typed = hasattr(given, "dtype")
    labels = pd.Index(np.array(given), tupleize_cols=False) if is_typed else exact.index(given)
    if labels.dtype == object and not all(map(pd.api.types.is_hashable, labels)):
        raise InputError(f"{name} must be a list of names or numbers, not of lists.")
    if labels.hasnans:
        raise InputError(f"{name} have a gap at row {np.argmax(labels.isna())}.")
    return labels


def _rows_of_each(played: np.ndarray, arms: int) -> list[np.ndarray]:
    order = np.argsort(played.astype(np.min_scalar_type(arms)), kind="stable")
    return np.split(order, np.bincount(played, minlength=arms).cumsum()[:-1])


def _stack(summaries: list[tuple[Any, Any]]) -> list[np.ndarray]:
    return [np.array(values) for values in zip(*summaries, strict=True)]


def _gather(arms: pd.Index, index: Any, batches: list[Any]) -> Decisions:
    chosen, scores = map(np.concatenate, zip(*batches, strict=True))
    table = pd.DataFrame(scores, index, arms, copy=False)
    return Decisions(pd.Series(arms[chosen], table.index, name="arm"), table)
