"""Who is to get recommendations: a model's own users, users that it lacks, or visitors."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from shoal._errors import InputError, one_of
from shoal.pipeline import exact
from shoal.tasks.factors.data.ids import are_integers, no_such, place
from shoal.tasks.factors.kernels.arrays import Rows
from shoal.tasks.factors.model import Model, Side
from shoal.tasks.factors.recommend import popular

_ADVICE = 'If they are all new, say so with unknown="popular" (--unknown popular).'


class Audience(NamedTuple):
    #: The model, with the visitors in place of its own users if there are any.
    model: Model
    #: Each user's row, with no dimension for a single user. The `strangers` follow the last row.
    rows: np.ndarray
    #: The ids that the model lacks, or None.
    strangers: pd.Index | None
    #: For each of the rows, flattened: whether the user gets popular items.
    is_popular: np.ndarray

    @property
    def ids(self) -> pd.Index:
        """The id of each row."""
        known = self.model.users.known
        return (
            known if self.strangers is None else exact.append([known, self.strangers], objects=True)
        )


def audience_of(
    model: Model, users: Any, unknown: str | None, history: Any, options: dict[str, Any]
) -> Audience:
    """The arguments are those of `ALS.recommend`."""
    unknown = one_of("unknown", unknown, (None, "popular", "error"))
    if history is not None:
        model = _with_visitors(model, history, unknown, options)
    side, strangers = model.users, None
    if users is None or history is not None or unknown == "error":
        rows = side.rows_of(users)
    elif side.is_position(users):
        rows = np.array(users)
    else:
        rows, strangers = rows_or_new(side, users, _ADVICE if unknown is None else None)
    return Audience(model, rows, strangers, popular.lack_taste(side.factors, rows.reshape(-1)))


def rows_or_new(side: Side, wanted: Any, advice: str | None) -> tuple[np.ndarray, pd.Index | None]:
    """Return what `place` does. Several ids of which the model has none suggest a wrong column.

    They are refused with the `advice`, unless that is None.
    """
    rows, new = place(wanted, side.known, side.kind)
    if new is None:
        return rows, None
    if are_integers(side.known) and not are_integers(new):
        if odd := [x for x in new.tolist() if not (abs(x) < 2**63 and x == int(x))]:
            raise no_such(odd[0], side.known, side.kind)
        new = pd.Index([int(x) for x in new.tolist()])
    if side.ids is None and new.min() < 0:
        raise no_such(int(new.min()), side.known, side.kind)
    if advice is not None and rows.min() >= len(side.factors) and new.nunique() > 1:
        raise InputError(
            f"{no_such(new[:1].tolist()[0], side.known, side.kind)} It has none of the "
            f"{new.nunique():,} that were given, so check where they came from. {advice}".strip()
        )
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
    if unknown is None and ids is not None and len(ids) > 1 and not has_likes.any():
        raise InputError(
            f"None of the history's {len(ids):,} users likes an item that the model has. Check "
            f"its columns. {_ADVICE}"
        )
    # A checkpoint holds one job, and ranking is the longer.
    solving = {name: value for name, value in options.items() if name != "checkpoint"}
    factors = fold_in.solve(model, "user", matrix, None, solving)
    factors[~has_likes] = 0  # A prior from other users' features says nothing of these.
    return model._replace(users=Side("user", factors, ids), seen=seen)
