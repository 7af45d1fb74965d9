"""Comparisons bound to their data: the arrays that travel to workers, and what is done to them."""

from typing import NamedTuple

import numpy as np

from shoal.tasks._jit import frozen
from shoal.tasks.linkage.comparisons.measures import Measure, Spelling
from shoal.tasks.linkage.kernels.pairs import DIFFERENT, MISSING, UNSETTLED, present_values, screen


class Scorer(NamedTuple):
    """A column as value numbers, -1 for missing, and the measure of two values."""

    left: np.ndarray
    right: np.ndarray
    measure: Measure

    def score(self, left: np.ndarray, right: np.ndarray, missing: float, out: np.ndarray) -> None:
        """Score pairs of rows."""
        present, ours, theirs = present_values(*map(frozen, (self.left, self.right, left, right)))
        out[:] = missing
        out[present] = self.measure(ours, theirs)
        if not isinstance(self.measure, Spelling):
            out[np.isnan(out)] = missing


class Field(NamedTuple):
    """A scorer with levels."""

    scorer: Scorer
    #: Descending scores at which a level starts.
    steps: tuple[float, ...]

    def settle(self, grades: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
        """Score the pairs of rows that screening left unsettled, and put in their grades."""
        at = np.flatnonzero(grades == UNSETTLED)
        if len(at):
            ours, theirs, measure = self.scorer
            scores = measure(ours.take(left.take(at)), theirs.take(right.take(at)))
            reached = np.full(len(at), DIFFERENT, np.uint8)
            for step in self.steps:
                reached += scores >= step
            reached[np.isnan(scores)] = MISSING
            grades[at] = reached

    def levels(self, grades: np.ndarray) -> np.ndarray:
        """Return -1 for missing, then 0 for different and upwards to equal."""
        return np.minimum(grades, DIFFERENT + len(self.steps) + 1).astype(np.int8) - 1


class Grader(NamedTuple):
    """Grades pairs of rows as `kernels.pairs` describes. Grades are (fields, pairs)."""

    fields: tuple[Field, ...]
    left_sketches: np.ndarray
    right_sketches: np.ndarray
    needed: np.ndarray

    def screen(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return grades, some of them unsettled."""
        return screen(*map(frozen, (*self[1:], left, right)))

    def settle(self, grades: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Settle grades in place, and return them."""
        for field, row in zip(self.fields, grades, strict=True):
            field.settle(row, left, right)
        return grades

    def grade(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return settled grades."""
        return self.settle(self.screen(left, right), left, right)
