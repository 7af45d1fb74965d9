"""Encoding the columns that a comparison reads."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from scipy.sparse import csr_array

from shoal._errors import InputError
from shoal.pipeline.io import options
from shoal.pipeline.io.tables import MISSING_WORDS
from shoal.pipeline.io.tables.dates import to_iso, to_moments
from shoal.tasks._jit import frozen
from shoal.tasks.linkage.comparisons import measures
from shoal.tasks.linkage.comparisons.definitions import (
    EDIT_METHODS,
    Comparison,
    Custom,
    Date,
    Geo,
    Numeric,
    Set,
    String,
    columns_of,
)
from shoal.tasks.linkage.comparisons.encoded import Scorer
from shoal.tasks.linkage.encoding import tfidf
from shoal.tasks.linkage.encoding.cleaning import cleaned_dates
from shoal.tasks.linkage.encoding.strings import to_texts
from shoal.tasks.linkage.encoding.tables import Column, Tables, encode

_BETWEEN_MEMBERS = "\x1f"
# One pair takes the square of these lengths, or for "lcs" the cube, and cannot be interrupted.
_LONGEST = {
    "levenshtein": 100_000,
    "damerau_levenshtein": 10_000,
    "smith_waterman": 10_000,
    "lcs": 2_000,
}
_LONGEST_DATE = 60
CONTAINERS = (list, tuple, set, frozenset, np.ndarray)


def bind(comparison: Comparison, tables: Tables, *, for_levels: bool = False) -> Scorer:
    """Return a comparison's scorer. `for_levels` makes it count edits, if its levels do."""
    if isinstance(comparison, Numeric):
        found = _numbers(comparison, tables)
    elif isinstance(comparison, Geo):
        found = _places(comparison, tables)
    elif isinstance(comparison, Date):
        found = (_typed_dates if comparison.typos else _dates)(comparison, tables)
    elif isinstance(comparison, Set):
        found = _sets(comparison, tables)
    elif isinstance(comparison, Custom):
        found = _objects(comparison, tables)
    else:
        found = _strings(comparison, tables, for_levels)
    left = frozen(found.left, np.int32)
    right = left if found.right is found.left else frozen(found.right, np.int32)
    return Scorer(left, right, found.measure)


def tfidf_of(column: Column, tables: Tables, key: Hashable) -> csr_array:
    """Return a column's TF-IDF vectors, which comparing and blocking often share."""
    return tables.remember(("tfidf", key), lambda: tfidf.tfidf(column))


def _strings(comparison: Any, tables: Tables, for_levels: bool) -> Scorer:
    source = (comparison.column, comparison.right, comparison.clean)
    column = tables.column(*source).without(comparison.placeholders, comparison.clean)
    measure: measures.Measure
    if not isinstance(comparison, String):
        measure = measures.Equality()
    elif comparison.method in ("tfidf", "containment"):
        matrix = tfidf_of(column, tables, (*source, *comparison.placeholders))
        measure = _overlap(matrix, "cosine")
        if comparison.method == "containment":
            measure = measures.Containment(measure.vectors)
    elif comparison.method in ("codes", "rarest_code", "rarest_word"):
        return _terms(column, comparison, tables)
    elif comparison.method in ("qgram", "cosine"):
        measure = _overlap(tfidf.bigram_counts(column.values), comparison.method)
    else:
        join_marks = comparison.method not in ("smith_waterman", "lcs")
        texts, widths = to_texts(column.values, join_marks=join_marks)
        _check_lengths(comparison, column, widths, tables)
        divides = comparison.method in EDIT_METHODS and not (for_levels and comparison.edits)
        measure = measures.Spelling(texts, comparison.method, widths if divides else None)
    return Scorer(column.left, column.right, measure)


def _check_lengths(comparison: String, column: Column, widths: np.ndarray, tables: Tables) -> None:
    most = _LONGEST.get(comparison.method)
    if most is None or widths.max(initial=0) <= most:
        return
    value = int(widths.argmax())
    side = 0 if (column.left == value).any() else 1
    name = comparison.right if side and comparison.right is not None else comparison.column
    raise InputError(
        f"{tables.names[side]} has {widths[value]:,} characters in column {name!r}, row "
        f"{np.argmax(column[side] == value) + 1}, and {comparison.method} takes up to {most:,}. "
        "Shorten it, or compare that column by tfidf, qgram or jaro, which take any length."
    )


def _overlap(matrix: csr_array, method: str) -> measures.Overlap:
    sizes = np.sqrt((matrix * matrix).sum(axis=1)) if method == "cosine" else matrix.sum(axis=1)
    return measures.Overlap(tfidf.as_vectors(matrix), method, sizes)


def _terms(column: Column, comparison: String, tables: Tables) -> Scorer:
    """Compare the words or the codes in text, which is missing if it has none."""
    find = tfidf.words if comparison.method == "rarest_word" else tfidf.codes
    key = find, comparison.column, comparison.right, comparison.clean, *comparison.placeholders
    matrix = tables.remember(key, lambda: find(column))
    has_any = np.diff(matrix.indptr) > 0
    numbers, counts = np.where(has_any, np.cumsum(has_any) - 1, -1), column.counts()[has_any]
    matrix = matrix[np.flatnonzero(has_any)]
    if comparison.method == "codes":
        return Scorer(*column.looked_up(numbers), _overlap(matrix, "cosine"))
    rarest = measures.Rarest(tfidf.as_vectors(matrix), tfidf.holders(matrix, counts))
    return Scorer(*column.looked_up(numbers), rarest)


def _sets(comparison: Set, tables: Tables) -> Scorer:
    sides, separator = tables.series(comparison.column, comparison.right), comparison.separator
    if any(isinstance(v, CONTAINERS) for side in sides if side.dtype.kind == "O" for v in side):
        sides = [side.astype(object).map(lambda v: _joined(v, separator)) for side in sides]
        separator = _BETWEEN_MEMBERS
    column = encode(sides, None).without(comparison.placeholders, None)
    matrix = tfidf.members(column.values, separator, comparison.clean)
    sizes = np.diff(matrix.indptr)
    # Sets that are written differently must be one value, or they would not count as equal.
    contents = [terms.tobytes() or None for terms in np.split(matrix.indices, matrix.indptr[1:-1])]
    numbers = pd.factorize(np.array(contents[: len(sizes)], object))[0]
    distinct, firsts = np.unique(numbers, return_index=True)
    measure = _overlap(matrix[firsts[distinct >= 0]], comparison.method)
    return Scorer(*column.looked_up(numbers), measure)


def _joined(value: Any, separator: str | None) -> str | None:
    if isinstance(value, CONTAINERS):
        return _BETWEEN_MEMBERS.join(sorted(str(v) for v in value if not _is_missing(v)))
    return None if _is_missing(value) else _BETWEEN_MEMBERS.join(str(value).split(separator))


def _is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return pd.api.types.is_scalar(value) and pd.isna(value)


def _sides(codes: np.ndarray, sides: Iterable[Any]) -> tuple[np.ndarray, np.ndarray]:
    first, *others = sides
    return (codes[: len(first)], codes[len(first) :]) if others else (codes, codes)


def _decay(comparison: Numeric | Geo) -> measures.Decay:
    return measures.Decay(comparison.method, float(comparison.offset), float(comparison.scale))


def _numbers(comparison: Numeric, tables: Tables) -> Scorer:
    sides = tables.numbers(comparison.column, comparison.right, comparison.lenient)
    numbers = np.concatenate(sides)
    numbers[np.isin(numbers, comparison.placeholders)] = np.nan
    codes, values = pd.factorize(numbers)
    origin, relative = float(comparison.origin), bool(comparison.relative)
    measure = measures.Difference(values, _decay(comparison), origin, relative)
    return Scorer(*_sides(codes, sides), measure)


def _places(comparison: Geo, tables: Tables) -> Scorer:
    north, east = (tables.numbers(*use) for use in columns_of(comparison))
    if len(north) != len(east):
        raise InputError(f"{comparison!r} needs both right= and right_longitude=, or neither.")
    latitudes, longitudes = np.concatenate(north), np.concatenate(east)
    missing = np.isin([latitudes, longitudes], comparison.placeholders).all(axis=0)
    missing |= np.isnan(latitudes + longitudes)
    wrong = ~missing & ((np.abs(latitudes) > 90) | (np.abs(longitudes) > 360))
    if wrong.any():
        place = f"{latitudes[wrong][0]:g}, {longitudes[wrong][0]:g}"
        raise InputError(
            f"{comparison!r}: {place} is no latitude and longitude. Swap the columns, or name it "
            "in placeholders=."
        )
    codes = np.full(len(missing), -1)
    codes[~missing], places = pd.factorize(latitudes[~missing] + 1j * longitudes[~missing])
    measure = measures.Distance(
        np.radians(places.real), np.radians(places.imag), _decay(comparison)
    )
    return Scorer(*_sides(codes, north), measure)


def _dates(comparison: Date, tables: Tables) -> Scorer:
    sides = tables.series(comparison.column, comparison.right)
    codes, moments = pd.factorize(np.concatenate([_moments(side, comparison) for side in sides]))
    return Scorer(*_sides(codes, sides), _calendar(pd.DatetimeIndex(moments), comparison))


def _typed_dates(comparison: Date, tables: Tables) -> Scorer:
    source = comparison.column, comparison.right, "date"
    column = tables.column(*source).without(comparison.placeholders, "date")
    calendar = _calendar(cleaned_dates(column.values), comparison)
    spelled = pc.utf8_slice_codeunits(column.values, 0, _LONGEST_DATE)
    return Scorer(column.left, column.right, measures.Typed(calendar, to_texts(spelled)[0]))


def _calendar(dates: pd.DatetimeIndex, comparison: Date) -> measures.Calendar:
    days = np.asarray((dates - pd.Timestamp(0).as_unit("us")) / pd.Timedelta(1, "D").as_unit("us"))
    parts = np.nan_to_num([dates.year, dates.month, dates.day]).astype(np.int16)
    return measures.Calendar(days, parts, comparison.days)


def _moments(side: pd.Series, comparison: Date) -> np.ndarray:
    column = encode([side], None).without([*MISSING_WORDS, *comparison.placeholders], None)
    is_text = (
        side.dtype.kind != "M" and side.dropna()[:1].map(lambda v: hasattr(v, "day")).sum() == 0
    )
    form, spelled = comparison.format if is_text else None, column.values
    if form is None:
        spelled, doubt = to_iso(column.values)
        if doubt:
            raise InputError(
                f"Column {side.name!r}: {doubt!r} may have the day or the month first. Pass "
                f"format='%d/%m/%Y' or the like, or {options.flag('date-order')}."
            )
    try:
        dates = to_moments(spelled, form)
    except ValueError as error:
        raise InputError(f"{comparison!r} has a format that cannot be used: {error}.") from None
    if dates.hasnans:
        wrong = int(dates.isna().argmax())
        raise InputError(
            f"Column {side.name!r}, row {np.argmax(column.left == wrong) + 1}: "
            f"{column.values[wrong].as_py()!r} is not a date. Pass format= or placeholders=, or "
            "compare dates that have typing slips with String(..., clean='date', edits=[1, 2])."
        )
    moments = dates.tz_localize(None).as_unit("us").to_numpy()
    return np.append(moments, np.datetime64("NaT", "us"))[column.left]


def _objects(comparison: Custom, tables: Tables) -> Scorer:
    sides = tables.series(comparison.column, comparison.right)
    values = np.concatenate([side.astype(object).to_numpy() for side in sides])
    try:
        codes, values = pd.factorize(values)
    except TypeError:  # Lists and arrays cannot be hashed, so each row is a value of its own.
        codes = np.arange(len(values))
    missing = [
        _is_missing(value) or (pd.api.types.is_scalar(value) and value in comparison.placeholders)
        for value in values
    ]
    codes = np.where(np.array([*missing, True])[codes], -1, codes)
    return Scorer(*_sides(codes, sides), measures.Function(values, comparison.function))
