"""Comparisons bound to their data: the arrays that travel to workers, and what is done to them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from shoal.tasks.linkage.columns import Tables
from shoal.tasks.linkage.comparisons import Comparison, Numeric, String
from shoal.tasks.linkage.pair_kernels import grade
from shoal.tasks.linkage.string_kernels import METHODS, Texts, similarities
from shoal.tasks.linkage.symbols import to_texts

# A few rows say little about how common a value is, so frequencies count these other pairs too.
_UNSEEN_PAIRS = 20


@dataclass(frozen=True)
class Field:
    """A column as value numbers, -1 for missing. On its own it compares exactly."""

    left: np.ndarray
    right: np.ndarray
    #: For each value, -log2 of the u of agreeing on it, rounded.
    rarity: np.ndarray
    #: Descending scores at which a level starts.
    cuts: tuple[float, ...]

    def scores(self, left_rows: np.ndarray, right_rows: np.ndarray) -> np.ndarray:
        """Score pairs of rows, with NaN where a value is missing."""
        return self._score(self.left[left_rows], self.right[right_rows], 0.0)

    def grades(self, left_rows: np.ndarray, right_rows: np.ndarray) -> np.ndarray:
        """Grade pairs of rows, as `pair_kernels` describes."""
        left, right = self.left[left_rows], self.right[right_rows]
        scores = self._score(left, right, min(self.cuts, default=1.0))
        return grade(scores, left, right, np.array(self.cuts, float), self.rarity)

    def _score(self, left: np.ndarray, right: np.ndarray, floor: float) -> np.ndarray:
        """Score pairs of value numbers. Scores under `floor` need not be right."""
        return np.where((left < 0) | (right < 0), np.nan, left == right)


@dataclass(frozen=True)
class StringField(Field):
    texts: Texts
    method: int

    def _score(self, left: np.ndarray, right: np.ndarray, floor: float) -> np.ndarray:
        return similarities(self.texts, left, right, self.method, floor)


@dataclass(frozen=True)
class NumericField(Field):
    #: Ends with a NaN, which -1 picks.
    values: np.ndarray
    method: str
    offset: float
    scale: float
    origin: float

    def _score(self, left: np.ndarray, right: np.ndarray, floor: float) -> np.ndarray:
        with np.errstate(all="ignore"):  # Infinities give NaN, and vast differences overflow.
            gap = np.abs(self.values[right] - self.values[left] - self.origin)
            x = np.maximum(gap - self.offset, 0) / self.scale
            if self.method == "step":
                return 1 - np.sign(x)
            if self.method in ("squared", "gauss"):
                x = x * x
            return np.exp2(-x) if self.method in ("exp", "gauss") else np.maximum(1 - x / 2, 0)


def bind(comparison: Comparison, tables: Tables) -> Field:
    """Encode the columns that a comparison reads."""
    if isinstance(comparison, Numeric):
        return _bind_numbers(comparison, tables)
    clean = getattr(comparison, "clean", None)
    column = tables.column(comparison.column, comparison.right, clean)
    if comparison.placeholders:
        column = column.without(comparison.placeholders, clean)
    rarity = _rarities(column.left, column.right, len(column.values))
    if not isinstance(comparison, String):
        return Field(column.left, column.right, rarity, ())
    usual = (0.8, 0.6) if comparison.method == "levenshtein" else (0.92, 0.8)
    cuts = usual if comparison.cuts is None else tuple(comparison.cuts)
    method = METHODS.index(comparison.method)
    return StringField(column.left, column.right, rarity, cuts, to_texts(column.values), method)


def _bind_numbers(comparison: Numeric, tables: Tables) -> NumericField:
    sides = tables.numbers(comparison.column, comparison.right)
    numbers = np.concatenate(sides)
    numbers[np.isin(numbers, comparison.placeholders)] = np.nan
    codes, values = pd.factorize(numbers)
    left, right = np.split(codes.astype(np.int32), [len(sides[0])])
    right = left if len(sides) == 1 else right
    return NumericField(
        left,
        right,
        _rarities(left, right, len(values)),
        (0.9, 0.5) if comparison.cuts is None else tuple(comparison.cuts),
        np.append(values, np.nan),
        comparison.method,
        float(comparison.offset),
        float(comparison.scale),
        float(comparison.origin),
    )


def _rarities(left: np.ndarray, right: np.ndarray, values: int) -> np.ndarray:
    """Return `Field.rarity`: a value's share of all pairs, over its share of agreeing matches.

    For a common value that is about its frequency. A value can hold one match for each record
    beyond its first, or in two tables for each record of the side that has fewer.
    """
    ours, theirs = (np.bincount(side + 1, minlength=values + 1)[1:] for side in (left, right))
    theirs = np.maximum(theirs - (right is left), 0)
    repeats = max(np.minimum(ours, theirs).sum(), 1)
    pairs = ours.sum() * (right >= 0).sum() + _UNSEEN_PAIRS
    chance = np.maximum(np.maximum(ours, theirs), 1) * repeats / pairs
    return np.rint(-np.log2(chance)).clip(0).astype(np.uint8)
