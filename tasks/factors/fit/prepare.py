"""From the user's input to a model: checks, starting factors, the checkpoint and the run."""

from contextlib import ExitStack
from typing import Any

import numpy as np

from shoal._errors import InputError
from shoal.tasks.factors import limits
from shoal.tasks.factors.data import interactions
from shoal.tasks.factors.data.features import checked_features
from shoal.tasks.factors.data.ids import match
from shoal.tasks.factors.fit import job
from shoal.tasks.factors.fit.job import KINDS, State
from shoal.tasks.factors.fit.snapshots import Snapshots
from shoal.tasks.factors.kernels.arrays import Rows
from shoal.tasks.factors.model import Model, Side
from shoal.tasks.factors.settings import Settings, generator


def fit(
    X: Any,
    settings: Settings,
    random_state: Any,
    *,
    features: tuple[Any, Any],
    earlier: Model | None,
    options: dict[str, Any],
) -> Model:
    checkpoint = options.get("checkpoint")
    matrix, *ids = interactions.confidences(X, settings)
    if 0 in matrix.shape:
        raise InputError(f"A fit needs a user and an item, but the shape is {matrix.shape}.")
    limits.check_factors(sum(matrix.shape), settings.factors, matrix.dtype.itemsize)
    checked = [
        None if given is None else checked_features(f"{kind}_features", given, own, count)
        for kind, given, own, count in zip(KINDS, features, ids, matrix.shape, strict=True)
    ]
    matrices: Any = tuple(each and each.matrix for each in checked)
    users = None
    rng, carried = generator(random_state), None
    items = (rng.random((matrix.shape[1], settings.factors)) / 100).astype(settings.dtype)
    # A seed is among the settings, and with none, one start is as good as another.
    drawn = items.copy() if rng is random_state and checkpoint is not None else None
    if earlier is not None:
        users = np.zeros((matrix.shape[0], settings.factors), settings.dtype)
        _carry_over(earlier.users, users, ids[0])
        carried = _carry_over(earlier.items, items, ids[1])
        if not len(carried):
            raise InputError("warm_start has factors for none of these items. Check the columns.")
    start, save = State(0, (users, items)), None
    with ExitStack() as stack:
        if checkpoint is not None:
            inputs = {
                "the interactions": matrix,
                "user_features": matrices[0],
                "item_features": matrices[1],
                "warm_start": earlier and earlier.items.factors,
                "warm_start's users": users,
                "warm_start's items": None if carried is None else items[carried],
                "the items that warm_start knows": carried,
                "what random_state draws": drawn,
            }
            snapshots = stack.enter_context(Snapshots(checkpoint, settings, inputs))
            start = snapshots.resume(start, matrix.shape, options.get("stale"))
            save = snapshots.save
        fitted = job.alternate(matrix, start, settings, matrices, save).compute(**options)
    sides = [
        Side(kind, fitted.factors[n], ids[n], fitted.weights[n], each.names if each else None)
        for n, (kind, each) in enumerate(zip(KINDS, checked, strict=True))
    ]
    seen = Rows.of(matrix.copy())  # The caller may change theirs.
    return Model(settings, sides[0], sides[1], seen, fitted.losses)


def _carry_over(earlier: Side, factors: np.ndarray, ids: Any) -> np.ndarray:
    """Copy an earlier model's factors to the rows that it knew. Return those rows."""
    if earlier.factors.shape[1] != factors.shape[1]:
        raise InputError(
            f"warm_start has {earlier.factors.shape[1]} factors, and this fit {factors.shape[1]}."
        )
    if (earlier.ids is None) != (ids is None):
        raise InputError("warm_start and this fit must both be on tables, or both on matrices.")
    sources = np.arange(len(factors)) if ids is None else match(ids, earlier.known)
    rows = np.flatnonzero((sources >= 0) & (sources < len(earlier.factors)))
    rows = rows[earlier.factors[sources[rows]].any(axis=1)]  # Zeros would never move from zero.
    factors[rows] = earlier.factors[sources[rows]]
    return rows
