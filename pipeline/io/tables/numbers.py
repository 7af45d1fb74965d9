"""Numbers and times from a column of text."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shoal._errors import InputError
from shoal.pipeline.io import options
from shoal.pipeline.io.tables.amounts import AMOUNT, DASH, PERCENT, Amounts, is_amount, taken_apart
from shoal.pipeline.io.tables.dates import to_iso, to_moments
from shoal.pipeline.io.tables.invisible import ZERO_WIDTH, as_seen

#: Spellings of a missing value. The reader keeps them, because in an id column they are ids.
MISSING_WORDS = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None")
NUMBER = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
#: The key in `attrs` for what a whole file says of its decimal mark: ",", "?" for a suspicion, or
#: "both" for a table whose files disagree.
DECIMAL_HINT = "shoal.decimal"
MARK_IN_DOUBT = (
    f"may have a decimal or a thousands mark. Give the decimal mark with {options.flag('decimal')}"
)
ORDER_IN_DOUBT = (
    f"leaves the order of day, month and year in doubt. Give it with {options.flag('date-order')}"
)

_GAPS = "[ '’\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}]"
_INVISIBLE = re.compile(f"[{ZERO_WIDTH}]")
_OTHER_MARK = {".": ",", ",": "."}
_SAMPLE_CELLS = 500
_LIKE_A_NUMBER = r"[-+\x{2212}]?[.,]?\d[\d.,'’\pZ]*(?:[eE][+-]?\d+)?"
_SIGNS = r"[\p{Sc}\p{Sm}\pZ(\[{'\"*–-]*"
_DIGITS = rf"(?:\pN(?:\pN|,|{_GAPS})*(?:\.\pN*)?|[.,]\pN+|\pN+(?:\.\pN{{3}})+(?:,\pN*)?)"
_UNITS = r"(?i:[kmµnc]?[mgsl]|k|bn|x|h|min|usd|eur|gbp|kr|zł)|°[CF]?|円|元|\pZ\pL{1,8}\.?"
#: A lone currency sign is what cutting "$ 5" at its space leaves.
_AMOUNT = (
    rf"{_SIGNS}(?:[A-Z]{{1,2}}\$|[A-Z]{{3}}\pZ|USD|EUR|GBP)?{_SIGNS}{_DIGITS}"
    rf"(?:[eEdD][+-]?\d+|/\d+)?(?:{_UNITS})?[\p{{Sc}}\pZ%‰％)\]}}'\"*+-]*|\p{{Sc}}"
)


def to_numbers(column: pd.Series, source: object) -> np.ndarray:
    """Return a column as float64, with NaN for missing cells.

    Decimal commas, marks between thousands, currencies, percentages and accountants' brackets are
    understood, unless they leave a doubt.
    """
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(np.float64, na_value=np.nan)
    if (numbers := plain_numbers(column)) is not None:
        return numbers
    text, hint = present_text(column), column.attrs.get(DECIMAL_HINT)
    if options.decimal() == "," or hint or not _all(matches(text, NUMBER)):
        if problem := (amounts := amounts_in(text)).problem:
            raise bad_cell(source, column.name, problem[0], column.iloc[problem[0]], problem[1])
        if (mark := decimal_mark(amounts, hint)) is None:
            raise _refusal(column, source, pc.match_substring_regex(text, "[.,]"), MARK_IN_DOUBT)
        text = with_points(amounts, mark)
        if not _all(right := matches(text, NUMBER)):
            raise _refusal(column, source, pc.invert(right), "is not a number")
    return np.array(text.cast(pa.float64()).to_numpy(zero_copy_only=False))


def plain_numbers(column: pd.Series) -> np.ndarray | None:
    """Do as `to_numbers` does, but quickly, or return None if the text needs a closer look."""
    if options.decimal() == "," or column.attrs.get(DECIMAL_HINT):
        return None
    text = pa.array(column.astype("string[pyarrow]"))
    try:
        text[:_SAMPLE_CELLS].cast(pa.float64())  # A cast that fails is slow.
        numbers = text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    # Beside what fits `NUMBER`, Arrow reads only the words for infinity and NaN.
    return np.array(numbers.to_numpy(zero_copy_only=False)) if _all(pc.is_finite(numbers)) else None


def amounts_in(text: Any) -> Amounts:
    """Return a column's unit, and its figures with no spaces or apostrophes between thousands."""
    amounts = taken_apart(pc.replace_substring(as_seen(text), "\N{MINUS SIGN}", "-"))
    is_grouped = matches(amounts.figures, _grouped(_GAPS, "[.,]"))
    return amounts._replace(figures=_without(amounts.figures, _GAPS, where=is_grouped))


def with_points(amounts: Amounts, mark: str) -> Any:
    """Respell numbers that have this decimal mark, and perhaps the other between thousands."""
    text, other = amounts.figures, f"[{_OTHER_MARK[mark]}]"
    text = _without(text, other, where=matches(text, _grouped(other, f"[{mark}]")))
    text = pc.replace_substring(text, ",", ".") if mark == "," else text
    # Dividing would round twice, and 0.7% would not be 0.007.
    is_percent = amounts.unit == PERCENT
    return pc.replace_substring_regex(text, "([0-9])$", r"\1e-2") if is_percent else text


def to_times(column: pd.Series, source: object, rows_above: int = 0) -> pd.Series:
    """Return a column of dates or times in UTC, with NaT for missing cells."""
    if column.dtype.kind == "M":
        return pd.to_datetime(column, utc=True)
    text = present_text(column)
    codes, distinct = pd.factorize(text.to_numpy(zero_copy_only=False))
    spelled = pa.array(distinct, pa.large_string())
    if not _all(matches(spelled, r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d[0-9:.+Z-]*)?")):
        spelled, doubt = to_iso(spelled)
        if doubt:
            raise _refusal(column, source, pc.equal(text, doubt), ORDER_IN_DOUBT, rows_above)
    times = to_moments(spelled)
    if times.hasnans:
        problem = "is not a date, such as 2024-01-31 12:00 or 31 Jan 2024"
        wrong = pa.array(codes == times.isna().argmax())
        raise _refusal(column, source, wrong, problem, rows_above)
    return pd.Series(times.take(codes, fill_value=pd.NaT), column.index, name=column.name)


def looks_numeric(cell: str) -> bool:
    """Say whether a cell is a number with either decimal mark, or an amount such as $5."""
    if not cell.isascii():
        cell = _INVISIBLE.sub("", cell).replace("\N{MINUS SIGN}", "-")
    cell = cell.strip()  # Quotes keep the spaces with which a spreadsheet aligns amounts.
    return bool(_ANY_NUMBER.fullmatch(cell) or is_amount(cell))


def only_numbers(text: Any) -> Any:
    """Return Arrow text with null for its words, for a caller whose own message names them."""
    text = as_seen(text)
    return nulled(text, where=pc.invert(matches(text, f"{_LIKE_A_NUMBER}|{AMOUNT}|{DASH}")))


def holds_amounts(cells: Any) -> bool:
    """Say whether Arrow text is mostly numbers, however they are adorned: 5, $5, 5%, (5), 5 km.

    Such a column must be read or refused. It cannot be left out as a column of labels.
    """
    cells = cells.filter(pc.invert(pc.is_in(cells, pa.array(MISSING_WORDS)))).drop_null()
    sample = cells[:: 1 + len(cells) // _SAMPLE_CELLS]
    fitting = matches(as_seen(sample), f"{_AMOUNT}|{AMOUNT}")
    return 2 * pc.sum(fitting, min_count=0).as_py() > len(sample)


def decimal_hint(cells: Iterable[str], delimiter: str) -> str | None:
    """Return what a sample of a file's cells says of its decimal mark, for `DECIMAL_HINT`."""
    if delimiter == ",":
        return None
    sample = taken_apart(pa.array([cell.strip() for cell in cells], pa.large_string())).figures
    if _any(_proves(sample, ".")):
        return None
    # Spreadsheets write semicolons where the comma is the decimal mark.
    return "," if _any(_proves(sample, ",")) else "?" if delimiter == ";" else None


def _grouped(between: str, decimal: str) -> str:
    return rf"[+-]?[1-9][0-9]{{0,2}}(?:{between}[0-9]{{3}})+(?:{decimal}[0-9]*)?"


_ANY_NUMBER = re.compile(
    "|".join([NUMBER.replace(r"\.", "[.,]"), _grouped(f"(?:{_GAPS}|[.,])", "[.,]")])
)


def _proves(text: Any, mark: str) -> Any:
    """Say of each cell whether it is a number only if `mark` is the decimal mark."""

    def is_number(decimal: str) -> Any:
        grouped = _grouped(f"[{_OTHER_MARK[decimal]}]", f"[{decimal}]")
        return matches(text, NUMBER.replace(r"\.", f"[{decimal}]") + "|" + grouped)

    return pc.and_not(is_number(mark), is_number(_OTHER_MARK[mark]))


def decimal_mark(amounts: Amounts, hint: str | None) -> str | None:
    """Return the decimal mark of the `amounts_in` a column, or None if it cannot be told."""
    if given := options.decimal():
        return given
    text = amounts.figures
    points, commas = _any(_proves(text, ".")), _any(_proves(text, ","))
    if (points and commas) or hint == "both":
        # Typed by two hands, so a mark before three digits could be either.
        return None if _any(matches(text, _grouped("[.,]", "[.,]"))) else ","
    if points or commas or hint == ",":
        return "." if points else ","
    # Money seldom has three decimal places, so $1.200 is in as much doubt as 1,200.
    if amounts.unit not in ("", PERCENT) and _any(matches(text, _grouped("[.]", ","))):
        return None
    if _any(matches(text, _grouped(",", ","))):
        return "." if amounts.has_points and not hint else None
    # 950 beside 1.200 looks like thousands, and 1.950 beside 1.200 like three decimal places.
    mixed = hint and _any(matches(text, r"[+-]?\d+")) and _any(matches(text, _grouped("[.]", ",")))
    return None if mixed else "."


def present_text(column: pd.Series) -> Any:
    """Return a column as trimmed Arrow text, with null for the words that mean missing."""
    text = pa.array(column.astype("string[pyarrow]"))
    text = pc.utf8_trim_whitespace(text.cast(pa.large_string()))
    missing = pc.is_in(text, pa.array([*MISSING_WORDS, ""], pa.large_string()))
    return nulled(text, where=missing)


def nulled(text: Any, *, where: Any) -> Any:
    """Return Arrow text with the chosen cells made null."""
    if not _any(where):
        return text
    # Given a null scalar and a slice, older versions of Arrow garble the text (GH-49410).
    return pc.if_else(where, pa.nulls(len(text), text.type), text)


def matches(text: Any, pattern: str) -> Any:
    """Say of each cell of Arrow text whether the pattern fits it whole."""
    return pc.match_substring_regex(text, f"^(?:{pattern})$")


def _without(text: Any, marks: str, *, where: Any) -> Any:
    if not _any(where):
        return text
    return pc.if_else(where, pc.replace_substring_regex(text, marks, ""), text)


def _any(truths: Any) -> bool:
    return pc.any(truths, min_count=0).as_py()


def _all(truths: Any) -> bool:
    return pc.all(truths, min_count=0).as_py()


def bad_cell(source: object, name: object, row: int, cell: object, problem: str) -> InputError:
    """Return the error for a cell. `row` counts from 0."""
    shown = repr(cell) if len(repr(cell)) < 80 else f"{cell!r:.60}..."
    return InputError(f"{source}, column {name!r}, row {row + 1}: {shown} {problem}.")


def _refusal(
    column: pd.Series, source: object, wrong: Any, problem: str, rows_above: int = 0
) -> InputError:
    row = pc.index(wrong, True).as_py()
    return bad_cell(source, column.name, rows_above + row, column.iloc[row], problem)
