"""The scores of pairs of values. A measure holds its values, and is called with their numbers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from shoal.tasks.linkage.kernels import alignment, strings
from shoal.tasks.linkage.kernels.jaro import short_jaro
from shoal.tasks.linkage.kernels.strings import Texts
from shoal.tasks.linkage.kernels.vectors import Vectors, overlaps, shared_terms

_EARTH_RADIUS_KM = 6371


class Equality(NamedTuple):
    def __call__(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return (left == right).astype(float)


class Spelling(NamedTuple):
    texts: Texts
    method: str
    #: Lengths in code points, which divide an edit distance. Without them, it is negated.
    widths: np.ndarray | None

    def __call__(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        if self.method.startswith("jaro"):
            return self._jaro(left, right, self.method == "jaro_winkler")
        if self.method == "smith_waterman":
            return alignment.smith_waterman(self.texts, left, right)
        if self.method == "lcs":
            return alignment.common_substrings(self.texts, left, right)
        if self.method == "levenshtein":
            edits = strings.levenshtein(self.texts, left, right)
        else:
            edits = alignment.damerau_levenshtein(self.texts, left, right)
        if self.widths is None:
            return -edits
        return 1 - edits / np.maximum(self.widths.take(left), self.widths.take(right))

    def _jaro(self, left: np.ndarray, right: np.ndarray, winkler: bool) -> np.ndarray:
        if self.texts.symbols.itemsize > 1:
            return strings.jaro(self.texts, left, right, winkler)
        scores, rest = short_jaro(self.texts, left, right, winkler)
        if len(rest):
            scores[rest] = strings.jaro(self.texts, left[rest], right[rest], winkler)
        return scores


class Overlap(NamedTuple):
    vectors: Vectors
    method: str
    #: Each vector's sum, or for a cosine its length.
    sizes: np.ndarray

    def __call__(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        shared = overlaps(self.vectors, left, right, self.method == "qgram")
        ours, theirs = self.sizes.take(left), self.sizes.take(right)
        if self.method == "qgram":
            whole = np.maximum(ours, theirs)
        elif self.method == "overlap":
            whole = np.minimum(ours, theirs)
        elif self.method == "jaccard":
            whole = ours + theirs - shared
        else:
            whole = (ours + theirs) / 2 if self.method == "dice" else ours * theirs
        with np.errstate(invalid="ignore"):  # Text of punctuation alone has no terms.
            return np.minimum(shared / whole, 1)


class Containment(NamedTuple):
    #: Of unit length.
    vectors: Vectors

    def __call__(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.minimum(shared_terms(self.vectors, left, right)[1], 1)


class Rarest(NamedTuple):
    vectors: Vectors
    #: The records that have each term.
    holders: np.ndarray

    def __call__(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        rarest = shared_terms(self.vectors, left, right)[0]
        return np.where(rarest < 0, 0, 2 / np.maximum(self.holders.take(rarest), 2))


class Decay(NamedTuple):
    """Turns a distance into a score."""

    method: str
    offset: float
    scale: float

    def __call__(self, distance: np.ndarray) -> np.ndarray:
        x = np.maximum(distance - self.offset, 0) / self.scale
        if self.method == "step":
            return 1 - np.sign(x)
        if self.method in ("squared", "gauss"):
            x = x * x
        return np.exp2(-x) if self.method in ("exp", "gauss") else np.maximum(1 - x / 2, 0)


class Difference(NamedTuple):
    values: np.ndarray
    decay: Decay
    origin: float
    relative: bool

    def __call__(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        ours, theirs = self.values.take(left), self.values.take(right)
        with np.errstate(all="ignore"):  # Infinities give NaN, and vast differences overflow.
            gap = theirs - ours
            if self.relative:
                gap = np.where(gap == 0, 0, gap / np.maximum(np.abs(ours), np.abs(theirs)))
            return self.decay(np.abs(gap - self.origin))


class Distance(NamedTuple):
    #: In radians.
    latitudes: np.ndarray
    longitudes: np.ndarray
    decay: Decay

    def __call__(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        ours, theirs = self.latitudes.take(left), self.latitudes.take(right)
        across = np.sin((self.longitudes.take(right) - self.longitudes.take(left)) / 2) ** 2
        haversine = np.sin((theirs - ours) / 2) ** 2 + np.cos(ours) * np.cos(theirs) * across
        return self.decay(2 * _EARTH_RADIUS_KM * np.arcsin(np.sqrt(np.minimum(haversine, 1))))


class Calendar(NamedTuple):
    #: Days since 1970, and (3, values) years, months and days of the month.
    moments: np.ndarray
    parts: np.ndarray
    days: float | None

    def __call__(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        year, month, day = self.parts.take(left, axis=1)
        other_year, other_month, other_day = self.parts.take(right, axis=1)
        swapped = (month == other_day) & (day == other_month)
        misread = (day == other_day) & np.isin(np.minimum(month, other_month), (6, 9))
        slip = swapped | misread & (np.abs(month - other_month) == 1)
        scores = np.where(
            left == right, 1, 0.5 * (slip & (year == other_year) & (month != other_month))
        )
        if self.days is None:
            return scores
        apart = np.abs(self.moments.take(right) - self.moments.take(left))
        return np.fmax(scores, Decay("linear", 0, self.days)(apart))


class Typed(NamedTuple):
    """Dates that may have typing slips. One that is no date has NaN days, and parts of 0."""

    calendar: Calendar
    texts: Texts

    def __call__(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        edits = strings.levenshtein(self.texts, left, right)
        by_spelling = np.where(edits <= 2, 0.5 / np.maximum(edits, 1), 0)
        return np.maximum(self.calendar(left, right), by_spelling)


class Function(NamedTuple):
    values: np.ndarray
    function: Callable[[Any, Any], float]

    def __call__(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        distinct, inverse = np.unique(left.astype(np.int64) << 32 | right, return_inverse=True)
        ours, theirs = self.values[distinct >> 32], self.values[distinct & 0xFFFFFFFF]
        return np.array([*map(self.function, ours, theirs)], float)[inverse]


Measure = (
    Equality
    | Spelling
    | Overlap
    | Containment
    | Rarest
    | Difference
    | Distance
    | Calendar
    | Typed
    | Function
)
