"""Holding out interactions, and measuring how well a model ranks them."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from shoal._errors import InputError, one_of, real_number, whole_number
from shoal.tasks.factors import fold_in
from shoal.tasks.factors.data import checks, interactions
from shoal.tasks.factors.data.ids import match
from shoal.tasks.factors.kernels.arrays import entry_rows, only
from shoal.tasks.factors.model import Model
from shoal.tasks.factors.recommend import job, queries
from shoal.tasks.factors.recommend.audience import Audience
from shoal.tasks.factors.recommend.popular import Popularity, lack_taste
from shoal.tasks.factors.settings import generator

#: Of a user whom the model does not know, `score` holds out every so-manyth interaction.
_HELD_OUT_STRIDE = 5


class _Pairs(NamedTuple):
    """Interactions by the model's positions, with -1 for a user or item that it does not know."""

    users: np.ndarray
    items: np.ndarray
    confidences: np.ndarray


def split(
    X: Any, share: float = 0.2, *, by: str = "random", random_state: Any = 0
) -> tuple[Any, Any]:
    """Hold out a share of the distinct pairs, and return `(train, test)`.

    Both have all the users and items of `X`. They are CSR arrays if `X` is a matrix, and otherwise
    `Interactions`.

    Parameters
    ----------
    X : matrix, DataFrame, path or Interactions
    share : float
        Between 0 and 1.
    by : {"random", "last", "time"}
        "last" holds out that share of each user's pairs, those that began last: at least one, but
        never a user's first. "time" holds out the pairs that began last in the whole table, which
        may leave few users to measure. Both need `interactions(table, time=...)`.
    random_state : int, NumPy generator or None
        Chooses the pairs, or those among pairs of equal time. The order of a table's rows has no
        effect.

    Examples
    --------
    >>> [part.nnz for part in split(np.ones((2, 5)), 0.2)]
    [8, 2]
    """
    share, by = real_number("share", share), one_of("by", by, ("random", "last", "time"))
    if not 0 < share < 1:
        raise InputError(f"The share to hold out must be between 0 and 1, not {share:g}.")
    table = interactions.as_interactions(X)
    values = X if table is None else table.values
    single = getattr(values, "dtype", None) == np.float32
    matrix = checks.sparse_matrix("X", values, np.float32 if single else np.float64)
    extras = {
        name: interactions.of_each_pair(name, given, matrix)
        for name in ("times", "highest")
        if (given := getattr(table, name, None)) is not None
    }
    order = generator(random_state).permutation(matrix.nnz)
    if by != "random":
        if (times := extras.get("times")) is None:
            raise InputError("A split by time needs times. Use interactions(table, time=column).")
        order = order[np.argsort(times[order], kind="stable")]
    held_out = np.zeros(matrix.nnz, bool)
    if by == "last":
        held_out[_last_of_each(matrix, order, share)] = True
    elif 0 < (count := round(share * matrix.nnz)) < matrix.nnz:
        held_out[order[-count:]] = True
    else:
        raise InputError(f"{matrix.nnz:,} pairs are too few to hold out a share of {share:g}.")

    def part(kept: np.ndarray) -> Any:
        if table is None:
            return only(matrix, kept)
        own = {name: array[kept] for name, array in extras.items()}
        return dataclasses.replace(table, values=only(matrix, kept), **own)

    return part(~held_out), part(held_out)


def _last_of_each(matrix: sparse.csr_array, order: np.ndarray, share: float) -> np.ndarray:
    """Return the entries that are last in their rows, given all entries in order of time."""
    rows, sizes = entry_rows(matrix), np.diff(matrix.indptr)
    counts = np.minimum(np.maximum(np.round(share * sizes), 1), sizes - 1)
    if counts.max(initial=0) < 1:
        raise InputError("No user has two pairs, so none has a last one to hold out.")
    by_row = order[np.argsort(rows[order], kind="stable")]
    return by_row[np.arange(matrix.nnz) >= (matrix.indptr[1:] - counts)[rows]]


def evaluate(model: Model, test: Any, n: int, options: dict[str, Any]) -> dict[str, float]:
    n, given = whole_number("n", n, 1), fold_in.same_form(model, test)
    if not model.has_ids and given.matrix.shape != model.shape:
        raise InputError(
            f"test must have the fit's shape, {model.shape}, not {given.matrix.shape}."
        )
    wanted = _wanted(model, _pairs(model, given))
    # One factor, of 1 for each user and an item's share of the users, ranks by popularity.
    popular = model._replace(
        users=model.users._replace(factors=np.ones((model.shape[0], 1), model.settings.dtype)),
        items=model.items._replace(factors=Popularity(model).shares),
    )
    unsaved = {name: value for name, value in options.items() if name != "checkpoint"}
    return {
        **_metrics(model, wanted, n, options),
        "popularity_ndcg": _metrics(popular, wanted, n, unsaved)["ndcg"],
        "users": len(np.unique(wanted.users)),
    }


def score(model: Model, X: Any) -> float:
    """Return NDCG@10 on any part that a cross-validation may cut from a table or a matrix."""
    given = fold_in.same_form(model, X)
    pairs = _pairs(model, given)
    if not model.has_ids:
        fold_in.histories(model, "user", X)  # Checks the number of items.
        # Other users' rows, even if there are as many, share some cells with the fit's.
        if given.matrix.shape != model.shape or _was_seen(model, pairs).any():
            pairs.users[:] = -1
    if (is_new := pairs.users < 0).any():
        model, pairs = _fold_in_new_users(model, pairs, entry_rows(given.matrix), is_new)
    return _metrics(model, _wanted(model, pairs), 10, {})["ndcg"]


def _pairs(model: Model, given: interactions.Confidences) -> _Pairs:
    users, items = entry_rows(given.matrix), given.matrix.indices
    if model.has_ids:
        users = match(given.users, model.users.known)[users]
        items = match(given.items, model.items.known)[items]
    return _Pairs(users, items, given.matrix.data)


def _fold_in_new_users(
    model: Model, pairs: _Pairs, rows: np.ndarray, is_new: np.ndarray
) -> tuple[Model, _Pairs]:
    """Add unknown users to the model, from four in five of their pairs."""
    new_users, numbers = np.unique(rows[is_new], return_inverse=True)
    shuffled = np.lexsort((np.random.default_rng(0).random(len(numbers)), numbers))
    held_out = np.zeros(len(numbers), bool)
    held_out[shuffled[::_HELD_OUT_STRIDE]] = True
    items, values = pairs.items[is_new], pairs.confidences[is_new]
    told = ~held_out & (items >= 0)
    shape = (len(new_users), model.shape[1])
    history = sparse.csr_array((values[told], (numbers[told], items[told])), shape)
    places = model.shape[0] + np.arange(len(new_users))
    users = pairs.users.copy()
    users[is_new] = np.where(held_out, places[numbers], -1)
    factors = fold_in.solve(model, "user", history, None, {})
    wider = fold_in.with_rows(model, model.users._replace(ids=None), places, factors, history)
    return wider, pairs._replace(users=users)


def _wanted(model: Model, pairs: _Pairs) -> _Pairs:
    """Keep the likes that are news, of users whom the model has learned something about."""
    has_history = np.append(np.diff(model.seen.starts) > 0, False)
    kept = (pairs.confidences > 0) & has_history[pairs.users] & ~_was_seen(model, pairs)
    if not kept.any():
        raise InputError(
            "There is nothing to measure: no held-out pair is a new like by a user who had "
            "interactions in the fit."
        )
    return _Pairs(*(column[kept] for column in pairs))


def _was_seen(model: Model, pairs: _Pairs) -> np.ndarray:
    seen = model.seen_matrix()
    return _among(_keys(pairs.users, pairs.items), _keys(entry_rows(seen), seen.indices))


def _metrics(model: Model, wanted: _Pairs, n: int, options: dict[str, Any]) -> dict[str, float]:
    users, likes = np.unique(wanted.users, return_counts=True)
    audience = Audience(model, users, users, lack_taste(model.users.factors, users))
    best, _ = queries.best(audience, Popularity(model), n, True, None, options)
    hits = _among(_keys(users[:, None], best), np.sort(_keys(wanted.users, wanted.items)))
    hits &= best != job.NO_ITEM
    ranks, possible = np.arange(1, n + 1), np.minimum(likes, n)
    discounts = 1 / np.log2(ranks + 1)
    return {
        "ndcg": float(np.mean((hits * discounts).sum(axis=1) / discounts.cumsum()[possible - 1])),
        "map": float(np.mean((hits * hits.cumsum(axis=1) / ranks).sum(axis=1) / possible)),
        "precision": float(hits.sum() / possible.sum()),
        "recall": float(np.mean(hits.sum(axis=1) / likes)),
    }


def _keys(users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Number pairs in ascending order. An item of -1 is no user's real item."""
    return (users.astype(np.int64) << 32) + items


def _among(keys: np.ndarray, ascending: np.ndarray) -> np.ndarray:
    return np.searchsorted(ascending, keys, "right") > np.searchsorted(ascending, keys, "left")
