"""The users' tables, with each column encoded once as numbers into its distinct values."""

import datetime
import math
import unicodedata
from collections.abc import Callable, Hashable, Iterable
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shoal.cluster.errors import InputError
from shoal.pipeline.data.tables import MISSING_WORDS, find_column, to_numbers

_TEXT = pa.large_string()
_KINDS = {
    "text": ("string",),
    "numbers": ("integer", "floating", "mixed-integer-float", "decimal", "boolean"),
    "dates": ("datetime64", "datetime", "date"),
}


class Column(NamedTuple):
    """Each row's number into `values`, or -1 if missing. For one table, `right` may be `left`."""

    left: np.ndarray
    right: np.ndarray
    values: pa.LargeStringArray

    def pooled(self) -> np.ndarray:
        """Return the numbers of all records."""
        return self.left if self.right is self.left else np.concatenate([self.left, self.right])

    def rewritten(self, values: pa.LargeStringArray) -> "Column":
        """Return the column with each value replaced. Equal ones merge; blank ones go missing."""
        blank = pc.equal(pc.utf8_trim_whitespace(values), "")
        encoded = pc.if_else(blank, None, values).dictionary_encode()
        lookup = np.append(encoded.indices.fill_null(-1).to_numpy(), -1).astype(np.int32)
        left = lookup[self.left]
        right = left if self.right is self.left else lookup[self.right]
        return Column(left, right, encoded.dictionary)

    def without(self, placeholders: Iterable[object], clean: str | None) -> "Column":
        """Return the column with these values missing. `clean` is how it was cleaned."""
        spelled = pa.array([_spell(value) for value in placeholders], _TEXT)
        found = pc.is_in(self.values, CLEANERS[clean](spelled) if clean else spelled)
        return self.rewritten(pc.if_else(found, None, self.values))


def clean_text(values: pa.LargeStringArray) -> pa.LargeStringArray:
    """Keep the letters and digits of every script, in lower case, with one space between words."""
    values = pc.if_else(pc.is_in(values, pa.array(MISSING_WORDS, _TEXT)), None, values)
    values = _rewrite_unicode(values, lambda text: unicodedata.normalize("NFKD", text.casefold()))
    values = pc.replace_substring_regex(pc.utf8_lower(values), r"([a-z])\p{Mn}+", r"\1")
    values = pc.replace_substring_regex(values, r"[^\p{L}\p{M}\p{N}]+", " ")
    return pc.utf8_trim_whitespace(
        _rewrite_unicode(values, lambda text: unicodedata.normalize("NFC", text))
    )


CLEANERS = {"text": clean_text}


class Tables:
    """One table to deduplicate, or two to link."""

    def __init__(self, left: pd.DataFrame, right: pd.DataFrame | None) -> None:
        self.single = right is None
        self.left, self.right = left, left if right is None else right
        self.names = ("The table",) * 2 if self.single else ("The left table", "The right table")
        for argument, frame in [("left", self.left), ("right", self.right)]:
            if not isinstance(frame, pd.DataFrame):
                kind = type(frame).__name__
                raise InputError(f"{argument} must be a pandas DataFrame, not {kind}.")
            if frame.columns.has_duplicates:
                name = frame.columns[frame.columns.duplicated()][0]
                raise InputError(f"{argument} has two columns named {name!r}. Rename one.")
        self._columns: dict[tuple[Hashable, ...], Column] = {}

    @property
    def records(self) -> int:
        """The number of rows in all."""
        return len(self.left) + (0 if self.single else len(self.right))

    @property
    def all_pairs(self) -> int:
        """The number of pairs without blocking."""
        return math.comb(len(self.left), 2) if self.single else len(self.left) * len(self.right)

    def series(self, column: Hashable, right: Hashable = None) -> list[pd.Series]:
        """Return a column of both tables, or one series where the two are the same."""
        first = self.left[find_column(self.left, column, self.names[0])]
        name = find_column(self.right, column if right is None else right, self.names[1])
        return [first] if self.single and name == first.name else [first, self.right[name]]

    def column(self, column: Hashable, right: Hashable = None, clean: str | None = None) -> Column:
        """Encode a column as text. Numbers and dates are spelled so that equal ones agree."""
        key = (column, right, clean)
        if key not in self._columns:
            encoded = _encode(self.series(column, right), strict=clean is None)
            values = CLEANERS[clean](encoded.values) if clean else encoded.values
            self._columns[key] = encoded.rewritten(values)
        return self._columns[key]

    def numbers(self, column: Hashable, right: Hashable = None) -> list[np.ndarray]:
        """Return what `series` does, as floats with NaN for missing values."""
        sides = zip(self.series(column, right), self.names, strict=False)
        return [to_numbers(_without_blanks(side), name) for side, name in sides]


def _without_blanks(side: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(side):
        return side
    text = side.astype("string").str.strip()
    return text.mask(text.eq("").fillna(False))


def _rewrite_unicode(values: pa.LargeStringArray, rewrite: Callable[[str], str]) -> Any:
    """Apply a Python function to the values that are not plain ASCII."""
    chosen = pc.invert(pc.string_is_ascii(values)).fill_null(False)
    rewritten = [rewrite(text) for text in values.filter(chosen).to_pylist()]
    return pc.replace_with_mask(values, chosen, pa.array(rewritten, _TEXT))


def _encode(sides: list[pd.Series], *, strict: bool) -> Column:
    """Number each side's values, one side after the other. `values` may hold repeats."""
    codes, values, kinds, earlier = [], [], [], 0
    for side in sides:
        try:
            numbers, distinct = pd.factorize(side)
            distinct = pd.Index(distinct.to_numpy()) if side.dtype == "category" else distinct
            kind = _kind(distinct)
            texts = _spell_all(distinct, kind)
        except (TypeError, UnicodeError, pa.ArrowException):
            raise InputError(
                f"Column {side.name!r} holds values that are not text, numbers or dates."
            ) from None
        if kind == "mixed values" and strict:
            raise InputError(
                f"Column {side.name!r} mixes text with other types. Convert it to one type."
            )
        codes.append(np.where(numbers < 0, -1, numbers + earlier).astype(np.int32))
        values.append(texts)
        kinds.append(kind)
        earlier += len(texts)
    if len(set(kinds) & set(_KINDS)) > 1:
        raise InputError(
            f"Cannot compare column {sides[0].name!r} ({kinds[0]}, {sides[0].dtype}) with column "
            f"{sides[1].name!r} ({kinds[1]}, {sides[1].dtype}). Give both one type; read codes "
            "with dtype=str to keep their leading zeros."
        )
    return Column(codes[0], codes[-1], pa.concat_arrays(values))


def _kind(distinct: pd.Index) -> str:
    if distinct.dtype == object and distinct.inferred_type.startswith("mixed"):
        distinct = distinct[[not isinstance(v, str) or bool(v.strip()) for v in distinct]]
    if distinct.empty:
        return "nothing"
    inferred = pd.api.types.infer_dtype(distinct)
    if inferred.startswith("mixed") and any(isinstance(value, str) for value in distinct):
        return "mixed values"
    return next((kind for kind, names in _KINDS.items() if inferred in names), inferred)


def _spell_all(distinct: pd.Index, kind: str) -> pa.LargeStringArray:
    plain = kind == "text" or pd.api.types.is_integer_dtype(distinct)
    texts = pa.array(distinct if plain else [_spell(value) for value in distinct]).cast(_TEXT)
    return texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts


def _spell(value: Any) -> str:
    if isinstance(value, Integral | np.bool_):
        return str(int(value))
    if isinstance(value, Real | Decimal):
        whole = math.isfinite(value) and value == math.floor(value)
        return str(math.floor(value)) if whole else repr(float(value))
    if isinstance(value, datetime.datetime):
        moment = value.astimezone(datetime.UTC) if value.tzinfo else value
        return moment.isoformat().removesuffix("T00:00:00")
    return str(value)
