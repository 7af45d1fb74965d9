"""The users' tables, with each column encoded once as numbers into its distinct values."""

import datetime
import math
import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shoal._errors import InputError
from shoal.pipeline import exact
from shoal.pipeline.io import options
from shoal.pipeline.io.tables import MISSING_WORDS, find_column
from shoal.pipeline.io.tables.dates import to_iso
from shoal.pipeline.io.tables.numbers import nulled
from shoal.tasks.linkage.encoding.amounts import to_amounts
from shoal.tasks.linkage.encoding.cleaning import CLEANERS, TEXT
from shoal.tasks.linkage.encoding.factorize import number_texts
from shoal.tasks.linkage.encoding.joined import Joined

_KINDS = {
    "text": ("string",),
    "numbers": ("integer", "floating", "mixed-integer-float", "decimal", "boolean"),
    "dates": ("datetime64", "datetime", "date"),
}
_DAY_AND_MONTH_FIRST = r"^\s*\d\d?\D+\d\d?\D+\d"
_JUDGED_DATES = 2000
_WORTH_THREADS = 20_000
_SAMPLED_ROWS = 64_000
_STRIPE_ROWS = 1 << 14

T = TypeVar("T")


class Column(NamedTuple):
    """Each row's number into `values`, or -1 if missing. For one table, `right` may be `left`."""

    left: np.ndarray
    right: np.ndarray
    values: pa.LargeStringArray

    def pooled(self) -> np.ndarray:
        """Return the numbers of all records."""
        return self.left if self.right is self.left else np.concatenate([self.left, self.right])

    def counts(self) -> np.ndarray:
        """Return how many records have each value."""
        return np.bincount(self.pooled() + 1, minlength=len(self.values) + 1)[1:]

    def without_text(self) -> "Column":
        """Return the column with only the number of its values, which is all that blocks need."""
        return self._replace(values=pa.nulls(len(self.values)))

    def rewritten(self, values: pa.LargeStringArray) -> "Column":
        """Return the column with each value replaced. Equal ones merge; blank ones go missing."""
        if values.equals(self.values):
            return self
        numbers, distinct = _number(values)
        return Column(*self.looked_up(numbers), distinct)

    def looked_up(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `left` and `right` with a new number for each value."""
        lookup = np.append(numbers, -1).astype(np.int32)
        left = lookup.take(self.left)
        return left, left if self.right is self.left else lookup.take(self.right)

    def without(self, placeholders: Iterable[object], clean: str | None) -> "Column":
        """Return the column with these values missing. `clean` is how it was cleaned."""
        spelled = pa.array([_spell(value) for value in placeholders], TEXT)
        if not len(spelled):
            return self
        found = pc.is_in(self.values, CLEANERS[clean](spelled) if clean else spelled)
        return self.rewritten(nulled(self.values, where=found))


class Size(NamedTuple):
    """The rows of one table, or of each of two."""

    rows: tuple[int, ...]

    @property
    def single(self) -> bool:
        return len(self.rows) == 1

    @property
    def records(self) -> int:
        return sum(self.rows)

    @property
    def all_pairs(self) -> int:
        """The number of pairs without blocking."""
        return math.comb(self.records, 2) if self.single else math.prod(self.rows)

    def sampled_rows(self) -> list[np.ndarray]:
        """Return the rows of each table from which settings are chosen."""
        most = _SAMPLED_ROWS // (1 if self.records <= _SAMPLED_ROWS else len(self.rows))
        return [spread(rows, most) for rows in self.rows]


class Tables:
    """One table to deduplicate, or two to link. If they are a sample, `whole` is of all rows."""

    def __init__(
        self, left: pd.DataFrame, right: pd.DataFrame | None = None, *, whole: Size | None = None
    ) -> None:
        self.single = right is None
        self.left, self.right = left, left if right is None else right
        self.names = ("The table",) * 2 if self.single else ("The left table", "The right table")
        for argument, frame in [("left", self.left), ("right", self.right)]:
            if not isinstance(frame, pd.DataFrame):
                kind = type(frame).__name__
                raise InputError(f"{argument} must be a pandas DataFrame or a path, not {kind}.")
            if frame.columns.has_duplicates:
                name = frame.columns[frame.columns.duplicated()][0]
                raise InputError(f"{argument} has two columns named {name!r}. Rename one.")
        self.size = Size(tuple(map(len, self.frames)))
        self.whole = whole or self.size
        self._remembered: dict[Hashable, Any] = {}

    @property
    def frames(self) -> list[pd.DataFrame]:
        """The one table, or both."""
        return [self.left] if self.single else [self.left, self.right]

    @property
    def records(self) -> int:
        """The number of rows in all."""
        return self.size.records

    @property
    def scale(self) -> float:
        """How many pairs of the whole tables each pair of these stands for."""
        return max(self.whole.all_pairs, 1) / max(self.size.all_pairs, 1)

    def sample(self) -> "Tables":
        """Return the tables, or a fixed sample of the rows of large ones."""
        if self.records <= _SAMPLED_ROWS:
            return self
        return self.remember("sample", self._draw)

    def _draw(self) -> "Tables":
        drawn = map(self._filtered, self.frames, self.size.sampled_rows())
        return Tables(*drawn, whole=self.size)

    def _filtered(self, frame: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
        """Arrow filters a column of many chunks far faster than it takes rows."""
        chosen = np.zeros(len(frame), bool)
        chosen[rows] = True
        columns = self.each(
            lambda column: pd.Series(column.array[chosen], dtype=column.dtype),
            [column for _, column in frame.items()],
        )
        filtered = pd.DataFrame(dict(enumerate(columns)), range(len(rows)))
        filtered.attrs = frame.attrs
        return filtered.set_axis(frame.columns, axis=1)

    def each(self, function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        """Prepare several columns, on as many threads as Arrow may use."""
        if self.records < _WORTH_THREADS:
            return [function(item) for item in items]
        with ThreadPoolExecutor(min(pa.cpu_count(), 8)) as threads:
            return list(threads.map(function, items))

    def remember(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return what `make` gives, calling it only the first time."""
        if key not in self._remembered:
            self._remembered[key] = make()
        return self._remembered[key]

    def labels(self, column: Hashable, right: Hashable = None) -> list[list[Hashable]]:
        """Return the left table's own labels of what a name stands for, and the right one's."""
        names = column, column if right is None else right
        return [
            [find_column(frame, each, table) for each in Joined.parts(name)]
            for frame, name, table in zip((self.left, self.right), names, self.names, strict=True)
        ]

    def series(self, column: Hashable, right: Hashable = None) -> list[pd.Series]:
        """Return a column of both tables, or one series where the two are the same."""
        ours, theirs = self.labels(column, right)
        sides = [(self.left, ours), (self.right, theirs)][: 2 - (self.single and ours == theirs)]
        if not isinstance(column, Joined) and not isinstance(right, Joined):
            return [frame[label] for frame, (label,) in sides]
        return [_joined([frame[x] for x in own]).rename(str(Joined(own))) for frame, own in sides]

    def column(self, column: Hashable, right: Hashable = None, clean: str | None = None) -> Column:
        """Encode a column as text. Numbers and dates are spelled so that equal ones agree."""
        return self.remember(
            (column, right, clean), lambda: encode(self.series(column, right), clean)
        )

    def stacked(self, column: Hashable) -> pd.Series:
        """Return the right table's values after the left one's, if they are of one kind."""
        sides = self.series(column)
        if sides[0].dtype != sides[-1].dtype:
            encode(sides, "case")
        return exact.concat(sides, objects=True, ignore_index=True)

    def numbers(
        self, column: Hashable, right: Hashable = None, lenient: bool = False
    ) -> list[np.ndarray]:
        """Return what `series` does, as `to_amounts` reads it."""
        return to_amounts(self.series(column, right), self.names, lenient)


def stripes(rows: int) -> list[slice]:
    """Cut a table into a few rows at a time, which stay in the cache from column to column."""
    return [slice(at, at + _STRIPE_ROWS) for at in range(0, rows, _STRIPE_ROWS)]


def side_by_side(columns: Sequence[np.ndarray], rows: int, each: Any = map) -> np.ndarray:
    """Return int32 columns as one table of rows. `each` may fill it on several threads."""
    table = np.empty((rows, len(columns)), np.int32)

    def fill(stripe: slice) -> None:
        for number, column in enumerate(columns):
            table[stripe, number] = column[stripe]

    list(each(fill, stripes(rows)))
    return table


def spread(count: int, most: int) -> np.ndarray:
    """Return up to `most` positions below `count`, the same on every call."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))


def encode(sides: list[pd.Series], clean: str | None) -> Column:
    """Number the values of one series, or of two together."""
    columns, kinds = zip(*(_encode_side(side, clean) for side in sides), strict=True)
    if clean == "date":
        _check_date_order(sides, columns)
    if clean:
        columns = tuple(column.rewritten(CLEANERS[clean](column.values)) for column in columns)
    # These cleaners exist to bring a column of text and one of another type together.
    if len(set(kinds) & set(_KINDS)) > 1 and clean not in ("date", "phone"):
        raise InputError(
            f"Cannot compare column {sides[0].name!r} ({kinds[0]}, {sides[0].dtype}) with column "
            f"{sides[1].name!r} ({kinds[1]}, {sides[1].dtype}). Give both one type; read codes "
            "as text (dtype=str) to keep their leading zeros."
        )
    if len(columns) == 1:
        return columns[0]
    first, second = columns
    numbers, values = _number(pa.concat_arrays([first.values, second.values]))
    left, right = np.split(numbers, [len(first.values)])
    return Column(first.looked_up(left)[0], second.looked_up(right)[0], values)


def _encode_side(side: pd.Series, clean: str | None) -> tuple[Column, str]:
    try:
        if isinstance(side.dtype, pd.StringDtype):
            codes, values = _number(as_text(side))
            column, kind = Column(codes, codes, values), "text" if len(values) else "nothing"
        else:
            codes, distinct = pd.factorize(side)
            distinct = pd.Index(distinct.to_numpy()) if side.dtype == "category" else distinct
            kind = _kind(distinct)
            plain = kind == "text" or pd.api.types.is_integer_dtype(distinct)
            numbers, values = _number(as_text(distinct if plain else [*map(_spell, distinct)]))
            column = Column(*Column(codes, codes, values).looked_up(numbers), values)
    except (TypeError, UnicodeError, pa.ArrowException):
        raise InputError(
            f"Column {side.name!r} holds values that are not text, numbers or dates."
        ) from None
    if kind == "mixed values" and clean is None:
        raise InputError(
            f"Column {side.name!r} mixes text with other types. Convert it to one type."
        )
    return column, kind


def _check_date_order(sides: list[pd.Series], columns: Sequence[Column]) -> None:
    """Speak up where a wrong guess at 03/02/1980 would part it from other spellings.

    One column that is all written in that way compares with itself whichever is guessed.
    """
    doubts, shares = [], []
    for column in columns:
        values = column.values.take(spread(len(column.values), _JUDGED_DATES))
        open_ones = values.filter(pc.match_substring_regex(values, _DAY_AND_MONTH_FIRST))
        doubts.append(to_iso(open_ones)[1])
        shares.append(len(open_ones) / max(len(values), 1))
    for side, doubt, share in zip(sides, doubts, shares, strict=True):
        if doubt is None or (len(sides) == 1 and share == 1):
            continue
        problem = f"Column {side.name!r}: {doubt!r} may have the day or the month first."
        advice = f"Say which with {options.flag('date-order')}."
        if share > 0.5 and not all(doubts):  # A few strays among other dates must not stop a run.
            raise InputError(f"{problem} {advice}")
        warnings.warn(f"{problem} It is a guess. {advice}", options.ReadingWarning, stacklevel=2)


def as_text(values: Any) -> pa.LargeStringArray:
    """Return text or integers as one array of text."""
    texts = pa.array(values).cast(TEXT)
    return texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts


def _number(values: pa.LargeStringArray) -> tuple[np.ndarray, pa.LargeStringArray]:
    """Number the distinct values, with -1 for null and blank ones."""
    numbers, distinct = number_texts(values)
    blank = pc.or_(pc.utf8_is_space(distinct), pc.equal(pc.binary_length(distinct), 0))
    if not blank.true_count:
        return numbers, distinct
    kept = ~blank.to_numpy(zero_copy_only=False)
    lookup = np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1).astype(np.int32)
    return lookup.take(numbers), distinct.filter(pc.invert(blank))


def _joined(columns: list[pd.Series]) -> pd.Series:
    texts = []
    for column in columns:
        codes, _, values = _encode_side(column, "text")[0].without(MISSING_WORDS, None)
        texts.append(values.take(pa.array(codes, mask=codes < 0)).fill_null(""))
    joined = pc.utf8_trim_whitespace(pc.binary_join_element_wise(*texts, pa.scalar(" ", TEXT)))
    return pd.Series(pd.array(joined, "string[pyarrow]"), columns[0].index)


def _kind(distinct: pd.Index) -> str:
    if distinct.dtype == object and distinct.inferred_type.startswith("mixed"):
        distinct = distinct[[not isinstance(v, str) or bool(v.strip()) for v in distinct]]
    if distinct.empty:
        return "nothing"
    inferred = pd.api.types.infer_dtype(distinct)
    if inferred.startswith("mixed") and any(isinstance(value, str) for value in distinct):
        return "mixed values"
    return next((kind for kind, names in _KINDS.items() if inferred in names), inferred)


def _spell(value: Any) -> str:
    if isinstance(value, Integral | np.bool_):
        return str(int(value))
    if isinstance(value, Real | Decimal):
        whole = math.isfinite(value) and value == math.floor(value)
        if isinstance(value, Decimal) and not whole and Decimal(repr(float(value))) != value:
            return f"{value:f}".rstrip("0")  # It has more digits than a float.
        return str(math.floor(value)) if whole else repr(float(value))
    if isinstance(value, datetime.datetime):
        moment = value.astimezone(datetime.UTC) if value.tzinfo else value
        return moment.isoformat().removesuffix("T00:00:00")
    return str(value)
