"""What is asked of a fitted model: recommendations, neighbours and reasons."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from shoal._errors import InputError, whole_number
from shoal.tasks.factors import fold_in
from shoal.tasks.factors.data.ids import labelled, locate
from shoal.tasks.factors.kernels.arrays import Rows
from shoal.tasks.factors.model import Model, Side
from shoal.tasks.factors.recommend import job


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
    n = whole_number("n", n, 1)
    candidates = _candidates(model.items, exclude, among)
    asking, seen = model.users, model.seen
    if history is not None:
        matrix, ids = fold_in.histories(model, "user", history)
        # A checkpoint holds one job, and ranking is the longer.
        solving = {name: value for name, value in options.items() if name != "checkpoint"}
        asking = Side("user", fold_in.solve(model, "user", matrix, None, solving), ids)
        seen = Rows.of(matrix)
    rows = _rows(asking, users)
    found = job.best(
        rows.reshape(-1),
        asking.factors,
        model.items.factors,
        n=n,
        seen=seen if filter_seen else None,
        candidates=candidates,
        options=options,
    )
    return Recommendations(*_shown(found, rows, asking, model.items, ("item", "score")))


def similar(
    side: Side, wanted: Any, n: int, *, exclude: Any, among: Any, options: dict[str, Any]
) -> Neighbours:
    n, rows, count = whole_number("n", n, 1), _rows(side, wanted), len(side.factors)
    lengths = job.lengths_of(side.factors)
    # Zero factors have no direction: they are nobody's neighbour, and have none.
    scales = np.divide(1, lengths, out=np.zeros(count), where=lengths > 0)
    directions = np.multiply(side.factors, scales[:, None], out=np.empty_like(side.factors))
    candidates = _candidates(side, exclude, among)
    flat = rows.reshape(-1)
    ids, cosines = job.best(
        flat,
        directions,
        directions,
        n=n,
        seen=Rows(np.arange(count + 1), np.arange(count, dtype=np.int32), np.zeros(0)),
        candidates=candidates[lengths[candidates] > 0],
        options=options,
    )
    ids[lengths[flat] == 0], cosines[lengths[flat] == 0] = job.NO_ITEM, np.nan
    found = ids, cosines.clip(-1, 1)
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


def _rows(side: Side, wanted: Any) -> np.ndarray:
    return np.arange(len(side.factors)) if wanted is None else locate(wanted, side.known, side.kind)


def _candidates(side: Side, exclude: Any, among: Any) -> np.ndarray:
    allowed = np.full(len(side.factors), among is None)
    for listed, verdict in ((among, True), (exclude, False)):
        if listed is not None:
            # A catalogue has ids that nobody has used yet. A position beyond the last is a mistake.
            rows = locate(listed, side.known, side.kind, skip_unknown=side.ids is not None)
            allowed[rows] = verdict
    return np.flatnonzero(allowed)


def _shown(
    found: tuple[Any, Any], rows: np.ndarray, asking: Side, chosen: Side, names: tuple[str, str]
) -> tuple[Any, Any]:
    positions, scores = found
    if asking.ids is not None and chosen.ids is not None:
        ids = chosen.ids[positions.ravel()].to_numpy(object, copy=True).reshape(positions.shape)
        ids[positions == job.NO_ITEM] = np.nan
        labels = {asking.kind: asking.ids[rows.reshape(-1)], "rank": np.arange(ids.shape[1]) + 1}
        positions, scores = labelled(names[0], ids, labels), labelled(names[1], scores, labels)
    return (positions[0], scores[0]) if rows.ndim == 0 else (positions, scores)
