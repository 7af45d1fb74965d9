"""Who is to get recommendations: a model's own users, users that it lacks, or visitors."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from shoal._errors import InputError, one_of
from shoal.tasks.factors.data.ids import are_integers, as_asked, in_sequence, no_such, place
from shoal.tasks.factors.kernels.arrays import Rows
from shoal.tasks.factors.model import Model, Side
from shoal.tasks.factors.recommend import popular

_ADVICE = 'To offer popular items instead, pass unknown="popular" (--unknown popular).'


class Audience(NamedTuple):
    #: The model, with the visitors in place of its own users if there are any.
    model: Model
    #: Each user's row, with no dimension for a single user. Strangers follow the last row.
    rows: np.ndarray
    #: The id of each, as it was asked for.
    ids: np.ndarray
    #: For each of the rows, flattened: whether the user gets popular items.
    is_popular: np.ndarray


def audience_of(
    model: Model, users: Any, unknown: str | None, history: Any, options: dict[str, Any]
) -> Audience:
    """The arguments are those of `ALS.recommend`."""
    unknown = one_of("unknown", unknown, (None, "popular", "error"))
    if history is not None:
        model = _with_visitors(model, history, unknown, options)
    side, users = model.users, in_sequence(users)
    if users is None or side.is_position(users):
        rows = side.rows_of(users)
    else:
        rows, new = rows_or_new(side, users)
        if new is not None and unknown != "popular":
            first = new[:1].tolist()[0]
            if history is not None:
                raise InputError(f"The history has no user {first!r}. {_ADVICE}")
            if unknown == "error":
                raise no_such(first, side.known, "user")
            if rows.min() >= len(side.factors) and new.nunique() > 1:
                raise InputError(
                    f"{no_such(first, side.known, 'user')} It has none of the {new.nunique():,} "
                    f"that were given, so check where they came from. {_ADVICE}"
                )
    ids = rows if side.is_position(users) else as_asked(users, side.known, rows)
    return Audience(model, rows, ids, popular.lack_taste(side.factors, rows.reshape(-1)))


def rows_or_new(side: Side, wanted: Any) -> tuple[np.ndarray, pd.Index | None]:
    """Return what `place` does, but refuse what could be no id of this side."""
    rows, new = place(wanted, side.known, side.kind)
    if new is None:
        return rows, None
    if are_integers(side.known) and not are_integers(new):
        if odd := [x for x in new.tolist() if not (abs(x) < 2**63 and x == int(x))]:
            raise no_such(odd[0], side.known, side.kind)
        new = pd.Index([int(x) for x in new.tolist()])
    if side.ids is None and new.min() < 0:
        raise no_such(int(new.min()), side.known, side.kind)
    return rows, new


def _with_visitors(
    model: Model, history: Any, unknown: str | None, options: dict[str, Any]
) -> Model:
    from shoal.tasks.factors import fold_in  # With SciPy and the table readers.

    matrix, ids = fold_in.histories(model, "user", history, may_know_none=True)
    seen = Rows.of(matrix)
    has_likes = np.diff(np.append(0, np.cumsum(seen.values > 0))[seen.starts]) > 0
    if unknown == "error" and not has_likes.all():
        first = int(has_likes.argmin())
        name = first if ids is None else ids.tolist()[first]
        raise InputError(f"In the history, user {name!r} likes none of the model's items.")
    if unknown is None and ids is not None and len(ids) > 1 and not matrix.nnz:
        raise InputError(
            f"None of the history's {len(ids):,} users has had an item that the model has. Check "
            f"its columns. {_ADVICE}"
        )
    # A checkpoint holds one job, and ranking is the longer.
    solving = {name: value for name, value in options.items() if name != "checkpoint"}
    factors = fold_in.solve(model, "user", matrix, None, solving)
    factors[~has_likes] = 0  # A prior from other users' features says nothing of these.
    return model._replace(users=Side("user", factors, ids), seen=seen)
