"""What `screen` knows of each value: how rare it is, and which others it cannot be near.

For edit distances and Jaro, the symbols that two strings share bound their score. That settles
over nine pairs in ten without reading a string, and changes no level.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from shoal.tasks._jit import frozen
from shoal.tasks.linkage.comparisons import definitions
from shoal.tasks.linkage.comparisons.encode import bind
from shoal.tasks.linkage.comparisons.encoded import Field, Grader, Scorer
from shoal.tasks.linkage.comparisons.measures import Spelling
from shoal.tasks.linkage.encoding.factorize import number_hashes
from shoal.tasks.linkage.encoding.tables import Tables, side_by_side, stripes
from shoal.tasks.linkage.kernels.blocks import look_up
from shoal.tasks.linkage.kernels.pairs import DIFFERENT, LONGEST_SKETCHED, screen
from shoal.tasks.linkage.kernels.strings import sign

# A few rows say little about how common a value is, so frequencies count these other pairs too.
_UNSEEN_PAIRS = 20
_ROUNDING_SLACK = 1e-9
_ALWAYS, _NEVER = -128, 127
_SIDE = LONGEST_SKETCHED + 1


class Seen(NamedTuple):
    """For tables that are a `share` of what a model learned from.

    In the rest, each value is taken to have its comparison's `usual` frequency.
    """

    share: float
    usual: Sequence[float]


class Sketches(NamedTuple):
    """All that screening needs of one comparison. It holds no text."""

    #: Each row's value.
    left: np.ndarray
    right: np.ndarray
    by_value: np.ndarray
    needed: np.ndarray


class Screener(NamedTuple):
    """The `Sketches` of all comparisons, in a quarter of the room that a `Grader` gives a row."""

    #: (rows, comparisons) values, so that one fetch brings a whole row's.
    left: np.ndarray
    right: np.ndarray
    by_value: tuple[np.ndarray, ...]
    needed: np.ndarray

    @classmethod
    def of(cls, sketches: Sequence[Sketches]) -> "Screener":
        left = right = side_by_side([own.left for own in sketches], len(sketches[0].left))
        if any(own.right is not own.left for own in sketches):
            right = side_by_side([own.right for own in sketches], len(sketches[0].right))
        needed = np.concatenate([own.needed for own in sketches])
        return cls(left, right, tuple(own.by_value for own in sketches), needed)

    def screen(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Do as `Grader.screen` does, having looked up only these rows' sketches."""
        if self.left is self.right:  # A block's rows are on both sides.
            ours, places = self._looked_up(self.left, np.concatenate([left, right]))
            theirs, left, right = ours, places[: len(left)], places[len(left) :]
        else:
            ours, left = self._looked_up(self.left, left)
            theirs, right = self._looked_up(self.right, right)
        return screen(*map(frozen, (ours, theirs, self.needed, left, right)))

    def _looked_up(self, values: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        places, firsts = number_hashes(rows)
        values = values.take(rows.take(firsts), axis=0)
        table = np.empty((*values.shape, 2), np.int64)
        for number, own in enumerate(self.by_value):
            look_up(own, frozen(values[:, number]), table, number)
        return table, places.view(np.uint32)


def make_grader(
    comparisons: Sequence[definitions.Comparison], tables: Tables, seen: Seen | None = None
) -> Grader:
    """Bind comparisons for grading."""
    sides = tables.frames
    rights = (right for each in comparisons for _, right in definitions.columns_of(each))
    if tables.single and any(right is not None for right in rights):
        sides = sides * 2

    def prepare(number: int) -> tuple[Field, Sketches]:
        return make_field(number, comparisons[number], tables, seen)

    def by_row(side: int) -> np.ndarray:
        table = np.empty((len(sides[side]), len(fields), 2), np.int64)

        def fill(rows: slice) -> None:
            for number, own in enumerate(sketches):
                look_up(own.by_value, own[side][rows], table[rows], number)

        tables.each(fill, stripes(len(table)))
        return table

    fields, sketches = zip(*tables.each(prepare, range(len(comparisons))), strict=True)
    rows = [by_row(side) for side in range(len(sides))]
    return Grader(fields, rows[0], rows[-1], np.concatenate([own.needed for own in sketches]))


def make_field(
    number: int, comparison: definitions.Comparison, tables: Tables, seen: Seen | None
) -> tuple[Field, Sketches]:
    """Bind one of the comparisons."""
    field = Field(bind(comparison, tables, for_levels=True), definitions.steps_of(comparison))
    chances = _chances(field.scorer)
    if seen:
        chances = chances * seen.share + seen.usual[number] * (1 - seen.share)
    by_value, needed = _sketch(field, chances)
    return field, Sketches(*field.scorer[:2], frozen(by_value), needed)


def _sketch(field: Field, chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each value's sketch, then that of a missing one, and the field's part of `needed`."""
    measure, steps, values = field.scorer.measure, field.steps, len(chances)
    rarity = np.rint(-np.log2(chances)).clip(0, 63).astype(np.int64)
    sketches = np.zeros((values + 1, 2), np.int64)
    rest = np.arange(values) << 32 | (rarity + (DIFFERENT + len(steps) + 1)) << 16
    needed = np.full(2 * _SIDE**2, _ALWAYS if steps else _NEVER, np.int8)
    if steps and isinstance(measure, Spelling) and measure.method not in ("lcs", "smith_waterman"):
        symbols, starts = measure.texts[:2]
        lengths = np.diff(starts)
        if measure.widths is not None:  # The bound divides by symbols, and the score by more.
            lengths = np.where(lengths == measure.widths, lengths, LONGEST_SKETCHED)
        rest |= np.minimum(lengths, LONGEST_SKETCHED)
        rest |= (symbols[starts[:-1]].astype(np.int64) & 255) << 8
        sketches[:-1, 0] = sign(measure.texts).view(np.int64)
        needed = _needed(measure.method, min(steps))
    sketches[:-1, 1], sketches[-1, 1] = rest, -1 << 32
    return sketches, needed


def _chances(scorer: Scorer) -> np.ndarray:
    """Return each value's u: its share of all pairs, over its share of agreeing matches.

    For a common value that is about its frequency. A value can hold one match for each record
    beyond its first, or in two tables for each record of the side that has fewer.
    """
    left, right, _ = scorer
    values = max(left.max(initial=-1), right.max(initial=-1)) + 1
    ours = np.bincount(left + 1, minlength=values + 1)[1:]
    theirs = ours if right is left else np.bincount(right + 1, minlength=values + 1)[1:]
    pairs = ours.sum() * theirs.sum() + _UNSEEN_PAIRS
    theirs = np.maximum(theirs - (right is left), 0)
    repeats = max(np.minimum(ours, theirs).sum(), 1)
    return np.maximum(np.maximum(ours, theirs), 1) * (repeats / pairs)


@cache
def _needed(method: str, floor: float) -> np.ndarray:
    """Return the fewest shared symbols with which strings of each two lengths can reach `floor`."""
    same_first, m, n = np.indices((2, _SIDE, _SIDE)).clip([[[[0]]], [[[1]]], [[[1]]]])
    longer = np.maximum(m, n)
    if method in definitions.EDIT_METHODS:
        least = longer + floor if floor < 0 else longer * floor
    else:
        boosted = (same_first == 1) & (method == "jaro_winkler")
        jaro = np.where(boosted, min(floor, max((floor - 0.4) / 0.6, 0.7)), floor)
        least = (3 * jaro - 1) / (1 / m + 1 / n)
    least = np.where(longer == LONGEST_SKETCHED, _ALWAYS, np.ceil(least - _ROUNDING_SLACK))
    return frozen(least.clip(_ALWAYS).ravel(), np.int8)
