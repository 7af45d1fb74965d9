"""Weights for all comparisons at once, by logistic regression.

Unlike m and u, they do not count twice what two comparisons both say. The unknowns are the prior,
and for each comparison the weight of its lowest level, the step up to each higher one, and what a
value's rarity adds to "equal". None but the first two may be negative.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from shoal.tasks.linkage.kernels.pairs import DIFFERENT, GRADES
from shoal.tasks.linkage.model.fellegi_sunter import (
    Model,
    odds_of,
    to_probability,
    weigh,
    with_weights,
)

_LN2 = np.log(2)
_LOWEST = -500.0
# Pairs that add less curvature than this are left out of it, which changes only the path.
_FLAT = 1e-7
_HALVINGS = 8
# Linear algebra differs in its last bits from machine to machine.
_DECIMALS = 6


class Leeway(NamedTuple):
    """How far weights may stray from those of the first model: standard deviations, in bits."""

    prior: float
    lowest: float
    step: float
    #: Of the weight for each halving of a value's frequency.
    slope: float = 0.3
    #: Of a factor on all of one comparison's weights, and of one on those of the whole model.
    scale: float = 0.0


class Regression:
    """The fit of some graded pairs, which starts from a model and is drawn towards it."""

    def __init__(self, model: Model, grades: np.ndarray, leeway: Leeway) -> None:
        self._model = model
        bases = [_basis(*each) for each in zip(model.m, _rarities(model), strict=True)]
        self._basis = sparse.csr_array(sparse.block_diag([np.ones((1, 1)), *bases]))
        self._basis.eliminate_zeros()
        columns = 1 + grades + GRADES * np.arange(len(grades))[:, None]
        columns = np.vstack([np.zeros(grades.shape[1], int), columns]).T
        starts = np.arange(0, columns.size + 1, columns.shape[1])
        shape = len(columns), self._basis.shape[0]
        self._pairs = sparse.csr_array((np.ones(columns.size), columns.ravel(), starts), shape)
        slopes = model.slopes or [float(model.lifts is not None)] * len(bases)
        parts = [
            np.append(np.diff(own, prepend=0), slope)
            for own, slope in zip(model.level_weights, slopes, strict=True)
        ]
        self._first = self._now = np.concatenate([[odds_of(model).prior], *parts])
        self._lowest = np.concatenate([[_LOWEST], *([_LOWEST] + [0] * len(x) for x in model.m)])
        self._stiffness = np.linalg.inv(_covariance(self._first, parts, leeway))

    @property
    def weights(self) -> np.ndarray:
        """The log2 odds of each pair."""
        return self._pairs @ (self._basis @ self._now)

    def step(
        self, matches: np.ndarray, worth: np.ndarray | float, offsets: np.ndarray | float = 0
    ) -> None:
        """Take a step of Newton's method, given each pair's chance of being a match.

        A pair counts as `worth` observations, and `offsets` are added to the log2 odds.
        """
        from scipy.optimize import nnls  # It is slow to import, and most runs do without it.

        def loss(unknowns: np.ndarray) -> float:
            odds = _LN2 * (self._pairs @ (self._basis @ unknowns) + offsets)
            strayed = unknowns - self._first
            misfit = (worth * (np.logaddexp(0, odds) - matches * odds)).sum()
            return misfit + strayed @ self._stiffness @ strayed / 2

        chances = to_probability(self.weights + offsets)
        slope = self._basis.T @ (self._pairs.T @ (worth * (matches - chances))) * _LN2
        slope -= self._stiffness @ (self._now - self._first)
        bends = worth * chances * (1 - chances)
        bent = self._pairs[np.flatnonzero(bends > _FLAT)]
        curvature = self._basis.T @ (bent.T @ (bent * bends[bends > _FLAT, None])) @ self._basis
        root = np.linalg.cholesky(curvature.toarray() * _LN2**2 + self._stiffness).T
        aim = root @ (self._now - self._lowest) + np.linalg.solve(root.T, slope)
        found = nnls(root, aim, maxiter=50 * len(aim))[0] + self._lowest
        start = np.maximum(self._now, self._lowest)
        before = loss(start)
        for _ in range(_HALVINGS):
            if loss(found) <= before:
                break
            found = (found + start) / 2
        self._now = found.round(_DECIMALS)

    def model(self, gain: float = 0.0) -> Model:
        """Return the model as it stands, with `gain` added to the log2 odds of its prior."""
        model = self._model
        parts = np.split(self._now[1:], np.cumsum([len(m) + 1 for m in model.m])[:-1])
        changed = with_weights(model, [own[:-1].cumsum() for own in parts])
        slopes = None if model.lifts is None else [float(own[-1]) for own in parts]
        return replace(changed, prior=_chance(self._now[0] + gain), slopes=slopes)


def _chance(weight: float) -> float:
    return float(to_probability(np.clip(weight, -900, 40)))


def _rarities(model: Model) -> np.ndarray:
    """Return what each grade of "equal" weighs more than its average does."""
    return weigh(model.m, model.u, model.lifts) - weigh(model.m, model.u, None)


def _basis(m: np.ndarray, rarities: np.ndarray) -> np.ndarray:
    """Return (grades, unknowns): the levels that each grade reaches, and its rarity."""
    return np.column_stack([np.arange(GRADES)[:, None] >= DIFFERENT + np.arange(len(m)), rarities])


def _covariance(first: np.ndarray, parts: Sequence[np.ndarray], leeway: Leeway) -> np.ndarray:
    blocks = []
    for own in parts:
        spread = np.array([leeway.lowest, *[leeway.step] * (len(own) - 2), leeway.slope])
        blocks.append(np.diag(spread**2) + leeway.scale**2 * np.outer(own, own))
    apart = sparse.block_diag([[[leeway.prior**2]], *blocks]).toarray()
    return apart + leeway.scale**2 * np.outer(first, first)
