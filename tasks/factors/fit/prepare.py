"""From the user's input to a model: checks, starting factors, the checkpoint and the run."""

import os
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from shoal._errors import InputError
from shoal.pipeline import ItemError, Job
from shoal.tasks.factors import limits
from shoal.tasks.factors.data import interactions
from shoal.tasks.factors.data.features import checked_features
from shoal.tasks.factors.data.ids import match
from shoal.tasks.factors.data.on_disk import windows
from shoal.tasks.factors.data.parts import PART, Parts, parts_of
from shoal.tasks.factors.fit import from_parts
from shoal.tasks.factors.fit.job import KINDS, Fitted, State, alternate
from shoal.tasks.factors.fit.matrix import Matrix
from shoal.tasks.factors.fit.resume import Resumption, digest_of, digest_of_rows
from shoal.tasks.factors.model import Model, Side
from shoal.tasks.factors.recommend.popular import count_likes
from shoal.tasks.factors.settings import Settings, generator

_NAME = "factors_fit"
_DRAWN_AT_ONCE = 1 << 12


@dataclass(frozen=True)
class Fit:
    """All that a fit is given, but for the interactions."""

    settings: Settings
    random_state: Any
    options: dict[str, Any]
    features: tuple[Any, Any] = (None, None)
    earlier: Model | None = None

    def run(self, X: Any) -> Model:
        """`X` is as for `ALS.fit`, or `Parts`."""
        if (parts := X if isinstance(X, Parts) else parts_of(X)) is None:
            return self._run_in_memory(X)
        try:
            job = from_parts.matrix_of(parts, self.settings).then(self._job, name=_NAME)
            return job.compute(**self.options)
        except ItemError as error:
            cause = error.__cause__
            if isinstance(cause, InputError):
                part = getattr(error.item, "url", f"Part {error.index + 1:,}")
                raise InputError(str(cause).replace(PART, part)) from None
            is_unseen = isinstance(cause, FileNotFoundError) and os.path.exists(
                cause.filename or ""
            )
            if not (is_unseen and parts.columns):
                raise
        warnings.warn(f"The workers cannot see {parts.source}, so it is read here.", stacklevel=3)
        user, item, value = parts.columns
        return self._run_in_memory(
            interactions.interactions(parts.source, user=user, item=item, value=value)
        )

    def _run_in_memory(self, X: Any) -> Model:
        matrix, *ids = interactions.confidences(X, self.settings)
        if 0 in matrix.shape:
            raise InputError(f"A fit needs a user and an item, but the shape is {matrix.shape}.")
        limits.check_factors(sum(matrix.shape), self.settings.factors, matrix.dtype.itemsize)
        own = Matrix.of(matrix.copy(), self.settings, *ids)  # The caller may change theirs.
        del matrix
        return self._job(own).compute(**self.options)

    def _job(self, matrix: Matrix) -> Job:
        threshold = self.settings.like_threshold
        if threshold is not None and all(x.max() <= 0 for x in windows(matrix.seen.values)):
            raise InputError(
                f"No value reaches the like threshold of {threshold:g}, so there is nothing to "
                "learn. Lower it, or check the column of values."
            )
        sides = zip(KINDS, self.features, matrix.ids, matrix.shape, strict=True)
        checked = [
            None if given is None else checked_features(f"{kind}_features", given, ids, count)
            for kind, given, ids, count in sides
        ]
        features: Any = tuple(each and each.matrix for each in checked)
        go_on = partial(alternate, matrix, settings=self.settings, features=features)
        start, beginnings = self._start(matrix)
        if self.options.get("checkpoint") is None:
            job = go_on(start)
        else:
            inputs = {"user_features": features[0], "item_features": features[1], **beginnings}
            digests = {"the interactions": digest_of_rows(matrix.seen, matrix.shape)}
            digests |= {name: digest_of(x) for name, x in inputs.items()}  # type: ignore[misc]
            resumption = Resumption(self.options, self.settings, digests)
            job = resumption.start(start, matrix.shape).then(partial(go_on, save=resumption.save))
        names = [each and each.names for each in checked]
        return job.then(partial(self._model, matrix, names), name=_NAME)

    def _start(self, matrix: Matrix) -> tuple[State, dict[str, Any]]:
        """Also return, by name, the arrays that decide it and are not among the settings."""
        settings, earlier, rng = self.settings, self.earlier, generator(self.random_state)
        items = np.empty((matrix.shape[1], settings.factors), settings.dtype)
        for first in range(0, len(items), _DRAWN_AT_ONCE):
            some = items[first : first + _DRAWN_AT_ONCE]
            some[:] = rng.random(some.shape) / 100
        # A seed is among the settings, and with none, one start is as good as another.
        drawn = items.copy() if rng is self.random_state else None
        users = carried = None
        if earlier is not None:
            users = np.zeros((matrix.shape[0], settings.factors), settings.dtype)
            _carry_over(earlier.users, users, matrix.ids[0])
            carried = _carry_over(earlier.items, items, matrix.ids[1])
            if not len(carried):
                raise InputError(
                    "warm_start has factors for none of these items. Check the columns."
                )
        return State(0, (users, items)), {
            "warm_start": earlier and earlier.items.factors,
            "warm_start's users": users,
            "warm_start's items": None if carried is None else items[carried],
            "the items that warm_start knows": carried,
            "what random_state draws": drawn,
        }

    def _model(self, matrix: Matrix, names: list[Any], fitted: Fitted) -> Model:
        users, items = map(Side, KINDS, fitted.factors, matrix.ids, fitted.weights, names)
        if any(x.min() < 0 for x in windows(matrix.seen.values)):
            # With no like the exact factors are zero, which conjugate gradients only approach.
            counts = count_likes(matrix.seen, matrix.shape[1])
            for side, likes in zip((users, items), counts, strict=True):
                if side.weights is None:
                    side.factors[likes == 0] = 0
        return Model(self.settings, users, items, matrix.seen, fitted.losses)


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
