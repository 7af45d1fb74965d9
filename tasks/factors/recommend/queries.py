"""What is asked of a fitted model: recommendations, neighbours and reasons."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from shoal._errors import InputError, whole_number
from shoal.pipeline import Job
from shoal.tasks.factors import limits
from shoal.tasks.factors.data.ids import labelled, locate
from shoal.tasks.factors.kernels.arrays import Rows
from shoal.tasks.factors.model import Model, Side
from shoal.tasks.factors.recommend import few, job
from shoal.tasks.factors.recommend.table import table_job


class Recommendations(NamedTuple):
    """Items and their scores, best first: of shape (n,) for one user, and (users, n) for many.

    A model that was fitted on a matrix gives NumPy arrays, with items as column positions. One
    that was fitted on a table gives xarray objects, with the table's ids. Where fewer than n items
    are left, the score is NaN, and the item is -1 among positions and NaN among ids.
    """

    items: Any
    scores: Any


class Neighbours(NamedTuple):
    """The most similar users or items and their cosines, in the form of `Recommendations`."""

    ids: Any
    similarities: Any


def recommend(
    model: Model,
    users: Any,
    n: int,
    *,
    filter_seen: bool,
    exclude: Any,
    among: Any,
    history: Any,
    options: dict[str, Any],
) -> Recommendations:
    n, allowed = whole_number("n", n, 1), allowed_of(model.items, exclude, among)
    if history is not None:
        from shoal.tasks.factors import fold_in  # With SciPy and the table readers.

        matrix, ids = fold_in.histories(model, "user", history)
        # A checkpoint holds one job, and ranking is the longer.
        solving = {name: value for name, value in options.items() if name != "checkpoint"}
        asking = Side("user", fold_in.solve(model, "user", matrix, None, solving), ids)
        model = model._replace(users=asking, seen=Rows.of(matrix))
    rows = rows_of(model.users, users)
    found = best(model, rows.reshape(-1), n, filter_seen, allowed, options)
    return Recommendations(*_shown(found, rows, model.users, model.items, ("item", "score")))


def best(
    model: Model,
    rows: np.ndarray,
    n: int,
    filter_seen: bool,
    allowed: np.ndarray | None,
    options: dict[str, Any],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions and scores of the best items for the users in these rows."""
    users, items, seen = model.users.factors, model.items.factors, model.seen
    if options or len(rows) > few.MOST:
        terms: Any = {"n": n, "seen": seen if filter_seen else None, "allowed": allowed}
        return job.best(rows, users, items, options=options, **terms)
    limits.check_lists(len(rows), n, len(items))
    own = [seen.columns_of(row) if filter_seen else few.NOTHING for row in rows.tolist()]
    return few.best(users[rows], items, own, allowed, n)


def recommendations(
    model: Model, users: Any, n: int, *, filter_seen: bool, exclude: Any, among: Any
) -> Job:
    n = min(whole_number("n", n, 1), len(model.items.factors))
    rows, allowed = rows_of(model.users, users).reshape(-1), allowed_of(model.items, exclude, among)
    return table_job(model, rows, n=n, seen=model.seen if filter_seen else None, allowed=allowed)


def similar(
    side: Side, wanted: Any, n: int, *, exclude: Any, among: Any, options: dict[str, Any]
) -> Neighbours:
    n, rows, count = whole_number("n", n, 1), rows_of(side, wanted), len(side.factors)
    flat, allowed = rows.reshape(-1), allowed_of(side, exclude, among)
    # Zero factors have no direction: they are nobody's neighbour, and have none.
    if options or len(flat) > few.MOST:
        directions, has_one = few.directions_of(side.factors)
        selves = Rows(np.arange(count + 1), np.arange(count, dtype=np.int32), np.zeros(0))
        allowed, has_one = has_one if allowed is None else has_one & allowed, has_one[flat]
        terms: Any = {"n": n, "seen": selves, "allowed": allowed}
        ids, cosines = job.best(flat, directions, directions, options=options, **terms)
    else:
        limits.check_lists(len(flat), n, count)
        directions, has_one = few.directions_of(side.factors[flat])
        own = list(flat.astype(np.int32)[:, None])
        ids, cosines = few.best(directions, side.factors, own, allowed, n, by_cosine=True)
    if not has_one.all():
        ids[~has_one], cosines[~has_one] = job.NO_ITEM, np.nan
    found = ids, np.minimum(np.maximum(cosines, -1), 1)
    return Neighbours(*_shown(found, rows, side, side, ("neighbour", "similarity")))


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


def rows_of(side: Side, wanted: Any) -> np.ndarray:
    """Return the position of one user or item, with no dimension, or those of many or all."""
    if side.ids is None and type(wanted) in (int, np.int64) and 0 <= wanted < len(side.factors):
        return np.array(wanted)
    return np.arange(len(side.factors)) if wanted is None else locate(wanted, side.known, side.kind)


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


def _shown(
    found: tuple[Any, Any], rows: np.ndarray, asking: Side, chosen: Side, names: tuple[str, str]
) -> tuple[Any, Any]:
    positions, scores = (found[0][0], found[1][0]) if rows.ndim == 0 else found
    if asking.ids is None or chosen.ids is None:
        return positions, scores
    ids = _ids_at(chosen.ids, positions).astype(object)
    ids[positions == job.NO_ITEM] = np.nan
    own = _ids_at(asking.ids, rows)[()]
    labels = {asking.kind: own, "rank": np.arange(1, ids.shape[-1] + 1)}
    shown = labelled(names[0], ids, labels)
    beside = shown.copy(deep=False, data=scores)  # A fraction of the time of labelling again.
    beside.name = names[1]
    return shown, beside


def _ids_at(ids: pd.Index, positions: np.ndarray) -> np.ndarray:
    return np.asarray(ids.values[positions.ravel()]).reshape(positions.shape)
