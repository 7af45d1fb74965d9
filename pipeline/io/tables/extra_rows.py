"""What people put around a table's data: titles, a row of units, totals and notes."""

import re
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from shoal._errors import InputError
from shoal.pipeline.io.options import ReadingWarning
from shoal.pipeline.io.tables.dates import is_date
from shoal.pipeline.io.tables.numbers import MISSING_WORDS, looks_numeric, to_numbers

Row = Sequence[str]

_MOST_TITLES = 30
_SAMPLE_ROWS = 20
_UNIT = re.compile(
    r"[(\[].*[)\]]|[-–%°$€£#]|°[CF]|[mµnck]?(?:s|m|g|l|hz)|min|h|(?:sec|second|day|year|frame)s?"
    r"|(?:star|unit|point|count)s?|usd|eur|gbp",
    re.IGNORECASE,
)
_TOTAL = re.compile(
    r"(?:(?:grand )?totals?|sum|summe|gesamt|totale|totaal|somme|итого|合計|合计)\s*:?",
    re.IGNORECASE,
)
_NOTE = re.compile(
    r"```$|# |\(\d+ rows?(?: affected)?\)$|(?:sources?|notes?)\s*:|(?:exported|generated)[: ]",
    re.IGNORECASE,
)


def count_titles(rows: Sequence[Row], width: int) -> int:
    """Return how many of the first rows, none of them blank, are above the table itself."""
    if width == 1:
        return 0
    titles = 0
    for number, row in enumerate(rows[: min(_MOST_TITLES, len(rows) - 1)]):
        if _is_title(row, width):
            titles += titles == number
        elif _is_sparse(row, rows[number + 1 : number + _MOST_TITLES]):
            continue  # A detail of the export, or the names of groups, if a header follows.
        else:
            below = rows[number + 1 : number + _SAMPLE_ROWS]
            is_header = number > titles and _is_header(row, rows[titles:number], below)
            return number if is_header else titles
    return titles


def is_note(row: Row) -> bool:
    """Say whether a row at the end of a table is a remark on it."""
    return bool(_NOTE.match(row[0].strip())) and not any(cell.strip() for cell in row[1:])


def without_margins(frame: pd.DataFrame, source: object, *, has_header: bool) -> pd.DataFrame:
    """Drop a row of units at the top, and totals and notes at the end, saying so."""

    def say(row: Row, verdict: str) -> None:
        shown = ", ".join(_filled(row))[:60]
        warnings.warn(f"{source}: the row {shown!r} {verdict}.", ReadingWarning, stacklevel=2)

    if frame.shape[1] < 2 or len(frame) < 2:
        return frame
    first, *below = _rows(frame.iloc[:_SAMPLE_ROWS])
    if has_header and _is_units(first, below):
        say(first, "is taken for units, and left out")
        frame = frame.iloc[1:]
    *_, last = ending = _rows(frame.iloc[1:].iloc[-_SAMPLE_ROWS:]) or [first]
    while len(ending) > 1 and is_note(last):
        say(ending.pop(), "is taken for a note, and left out")
        frame, last = frame.iloc[:-1], ending[-1]
    label, *others = _filled(last) or [""]
    if _TOTAL.fullmatch(label) and all(map(looks_numeric, others)):
        if _adds_up(frame, last):
            say(last, "holds totals, and is left out")
            return frame.iloc[:-1]
        say(last, "is kept as data, since it is not the sum of the rows above")
    return frame


def _rows(frame: pd.DataFrame) -> list[Row]:
    cells = frame.to_numpy(object)
    return np.where(pd.isna(cells), "", cells).tolist()


def _filled(row: Row) -> list[str]:
    return [cell.strip() for cell in row if cell.strip()]


def _cells(rows: Sequence[Row], column: int) -> list[str]:
    """Return a column's cells that are not missing."""
    cells = (row[column].strip() for row in rows if column < len(row))
    return [cell for cell in cells if cell and cell not in MISSING_WORDS]


def _is_value(cell: str) -> bool:
    return looks_numeric(cell) or is_date(cell)


def _is_title(row: Row, width: int) -> bool:
    if row[0].startswith("#") and len(row) != width:
        return True
    # A spreadsheet pads a title to the table's width.
    alone = not any(cell.strip() for cell in row[1:])
    return alone and (len(row) == 1 or not looks_numeric(row[0].strip()))


def _is_sparse(row: Row, below: Sequence[Row]) -> bool:
    fullest = max(len(_filled(other)) for other in below)
    is_index = not row[0].strip()  # pandas and R leave the column of row names without a name.
    return len(_filled(row)) + is_index < fullest


def _is_header(row: Row, above: Sequence[Row], below: Sequence[Row]) -> bool:
    """Say whether a full row is the header, when a sparser one above it might be."""
    names = _filled(row)
    if any(_is_value(name) or name in MISSING_WORDS for name in names):
        return False
    if len(set(names)) < len(names):
        return False
    for column, name in enumerate(row[:100]):
        if name.strip() and (cells := _cells(below, column)) and all(map(_is_value, cells)):
            return True
    # All is text, so only the shape can tell: half-empty rows above, and fuller ones below.
    most_above = max(len(_filled(other)) for other in above)
    fuller = sum(len(_filled(other)) > most_above for other in below)
    return len(names) > 3 and 2 * most_above <= len(names) + 1 and 2 * fuller > len(below)


def _is_units(row: Row, below: Sequence[Row]) -> bool:
    if any(looks_numeric(cell.strip("()[]")) or cell in MISSING_WORDS for cell in row):
        return False
    over_numbers: list[str] = []
    over_text: list[str] = []
    for column, cell in enumerate(row):
        if cells := _cells(below, column):
            (over_numbers if all(map(looks_numeric, cells)) else over_text).append(cell)
    if not any(over_numbers):
        return False
    if over_text and not any(over_text):
        return all(len(cell) <= 12 for cell in over_numbers)
    return all(_UNIT.fullmatch(cell) for cell in _filled(row))


def _adds_up(frame: pd.DataFrame, last: Row) -> bool:
    """Say whether the last row holds the sum of some column, allowing for rounding."""
    for column in [n for n, cell in enumerate(last) if looks_numeric(cell)][:100]:
        try:
            numbers = to_numbers(frame.iloc[:, column], "")
        except InputError:
            continue
        with np.errstate(all="ignore"):
            total, added = numbers[-1], np.nansum(numbers[:-1])
            if len(numbers) > 2 and total and abs(added - total) <= 0.001 * abs(total):
                return True
    return False
