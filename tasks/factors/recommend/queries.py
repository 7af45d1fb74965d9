"""What is asked of a fitted model: recommendations, neighbours and reasons."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from shoal._errors import InputError, whole_number
from shoal.tasks.factors import limits
from shoal.tasks.factors.data.ids import as_asked, in_sequence, labelled, locate
from shoal.tasks.factors.kernels.arrays import Rows
from shoal.tasks.factors.model import Model, Side
from shoal.tasks.factors.recommend import few, job
from shoal.tasks.factors.recommend.audience import Audience
from shoal.tasks.factors.recommend.popular import Popularity, fill


class _Pair(NamedTuple):
    items: Any
    scores: Any


class Recommendations(_Pair):
    """The pair `(items, scores)`, best first: of shape (n,) for one user, and (users, n) for many.

    A model that was fitted on a matrix gives NumPy arrays, with items as column positions. One
    that was fitted on a table gives xarray objects, with the table's ids. Where fewer than n items
    are left, the score is NaN, and the item is -1 among positions and NaN among ids.

    Attributes
    ----------
    items, scores
    popular : bool, or an array with one for each user
        True for a user who got the most liked items, since the model knows of nothing that they
        like. Their scores are the shares of the model's users who like each item. The xarray
        objects have it as a coordinate too.
    """

    popular: Any = False

    def _replace(self, **changes: Any) -> "Recommendations":
        popular = changes.pop("popular", self.popular)
        changed = super()._replace(**changes)
        changed.popular = popular
        return changed

    __replace__ = _replace

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, popular={self.popular!r})"


class Neighbours(NamedTuple):
    """The most similar users or items and their cosines, in the form of `Recommendations`."""

    ids: Any
    similarities: Any


def recommend(
    audience: Audience,
    popularity: Popularity,
    n: int,
    *,
    filter_seen: bool,
    allowed: np.ndarray | None,
    options: dict[str, Any],
) -> Recommendations:
    (model, rows, ids, is_popular), n = audience, whole_number("n", n, 1)
    found = best(audience, popularity, n, filter_seen, allowed, options)
    marks = is_popular if rows.ndim else bool(is_popular[0])
    if model.has_ids:
        beside = {"popular": (("user",) * rows.ndim, marks)}
        found = _labelled(found, {"user": ids[()]}, model.items, ("item", "score"), beside)
    elif not rows.ndim:
        found = found[0][0], found[1][0]
    result = Recommendations(*found)
    result.popular = marks
    return result


def best(
    audience: Audience,
    popularity: Popularity,
    n: int,
    filter_seen: bool,
    allowed: np.ndarray | None,
    options: dict[str, Any],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions and scores of the best items, with a row for each of these users."""
    model, rows = audience.model, audience.rows.reshape(-1)
    users, items, seen = model.users.factors, model.items.factors, model.seen
    limits.check_lists(len(rows), n, len(items))
    known = rows[rows < len(users)]
    terms: Any = {"n": n, "seen": seen if filter_seen else None, "allowed": allowed}
    if options or len(known) > few.MOST:
        found = job.best(known, users, items, options=options, **terms)
    else:
        own = [seen.columns_of(row) if filter_seen else few.NOTHING for row in known.tolist()]
        found = few.best(users[known], items, own, allowed, n)
    if audience.is_popular.any():
        found = job.spread(found, rows < len(users))
        fill(found, rows, audience.is_popular, popularity.shares, len(users), **terms)
    return found


def similar(
    side: Side, wanted: Any, n: int, *, exclude: Any, among: Any, options: dict[str, Any]
) -> Neighbours:
    n, rows = whole_number("n", n, 1), side.rows_of(wanted := in_sequence(wanted))
    found = nearest(side, rows.reshape(-1), n, allowed_of(side, exclude, among), options)
    if side.ids is None:
        return Neighbours(*(found if rows.ndim else (found[0][0], found[1][0])))
    own = {side.kind: as_asked(wanted, side.ids, rows)[()]}
    return Neighbours(*_labelled(found, own, side, ("neighbour", "similarity"), {}))


def nearest(
    side: Side, rows: np.ndarray, n: int, allowed: np.ndarray | None, options: dict[str, Any]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions and cosines of these rows' neighbours."""
    count = len(side.factors)
    # Zero factors have no direction: they are nobody's neighbour, and have none.
    if options or len(rows) > few.MOST:
        directions, has_one = few.directions_of(side.factors)
        selves = Rows(np.arange(count + 1), np.arange(count, dtype=np.int32), np.zeros(0))
        allowed, has_one = has_one if allowed is None else has_one & allowed, has_one[rows]
        terms: Any = {"n": n, "seen": selves, "allowed": allowed}
        ids, cosines = job.best(rows, directions, directions, options=options, **terms)
    else:
        limits.check_lists(len(rows), n, count)
        directions, has_one = few.directions_of(side.factors[rows])
        own = list(rows.astype(np.int32)[:, None])
        ids, cosines = few.best(directions, side.factors, own, allowed, n, by_cosine=True)
    if not has_one.all():
        ids[~has_one], cosines[~has_one] = job.NO_ITEM, np.nan
    return ids, np.minimum(np.maximum(cosines, -1), 1)


def explain(model: Model, user: Any, item: Any) -> pd.Series:
    """Split a score among the user's liked items, as in section 5 of Hu, Koren and Volinsky."""
    row, column = locate(user, model.users.known, "user"), locate(item, model.items.known, "item")
    if row.ndim or column.ndim:
        raise InputError("explain takes one user and one item.")
    entries = slice(*model.seen.starts[row : row + 2])
    columns, values = model.seen.columns[entries], model.seen.values[entries].astype(np.float64)
    items = model.items.factors.astype(np.float64)
    own = items[columns]
    matrix = items.T @ items + own.T @ (own * (np.abs(values) - 1)[:, None])
    matrix += model.settings.regularization * np.eye(len(matrix))
    shares = pd.Series(
        values * (own @ np.linalg.solve(matrix, items[column])),
        pd.Index(model.items.known[columns], name="item"),
        name="contribution",
    )
    return shares[values > 0].sort_values(ascending=False, kind="stable")


def allowed_of(side: Side, exclude: Any, among: Any) -> np.ndarray | None:
    """Return whether each may be chosen, or None if all may."""
    if exclude is None and among is None:
        return None
    allowed = np.full(len(side.factors), among is None)
    for listed, verdict in ((among, True), (exclude, False)):
        if listed is not None:
            # A catalogue has ids that nobody has used yet. A position beyond the last is a mistake.
            rows = locate(listed, side.known, side.kind, skip_unknown=side.ids is not None)
            allowed[rows] = verdict
    return allowed


def _labelled(
    found: tuple[Any, Any],
    asking: dict[str, Any],
    chosen: Side,
    names: tuple[str, str],
    beside: dict[str, Any],
) -> tuple[Any, Any]:
    """`asking` has the name of the lists' dimension, and their owners' ids or a single one."""
    (own,) = asking.values()
    positions, scores = found if np.ndim(own) else (found[0][0], found[1][0])
    ids = _ids_at(chosen.known, positions).astype(object)
    ids[positions == job.NO_ITEM] = np.nan
    shown = labelled(names[0], ids, {**asking, "rank": np.arange(1, ids.shape[-1] + 1)}, beside)
    second = shown.copy(deep=False, data=scores)  # A fraction of the time of labelling again.
    second.name = names[1]
    return shown, second


def _ids_at(ids: pd.Index, positions: np.ndarray) -> np.ndarray:
    return np.asarray(ids.values[positions.ravel()]).reshape(positions.shape)
