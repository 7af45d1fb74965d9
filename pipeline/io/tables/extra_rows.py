"""What people put around a table's data: titles, a row of units, totals and notes."""

import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from shoal.pipeline.io.options import ReadingWarning
from shoal.pipeline.io.tables.dates import is_date
from shoal.pipeline.io.tables.numbers import MISSING_WORDS, looks_numeric

Row = Sequence[str]

_MOST_TITLES = 30
#: How many rows at a table's top or end decide what is left out there.
MARGIN_ROWS = 20
_UNIT = re.compile(
    r"[(\[].*[)\]]|[-–%°$€£#]|°[CF]|[mµnck]?(?:s|m|g|l|hz)|min|h|(?:sec|second|day|year|frame)s?"
    r"|(?:star|unit|point|count)s?|usd|eur|gbp",
    re.IGNORECASE,
)
_TOTAL = re.compile(
    r"(?:(?:grand )?totals?|sum|summe|gesamt|totale|totaal|somme|итого|合計|合计)\s*:?",
    re.IGNORECASE,
)
#: What a row of totals may have in its other columns of text.
_ALL = re.compile(rf"\(?all\)?|[-–]|{_TOTAL.pattern}", re.IGNORECASE)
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
            below = rows[number + 1 : number + MARGIN_ROWS]
            is_header = number > titles and _is_header(row, rows[titles:number], below)
            return number if is_header else titles
    return titles


def is_note(row: Row) -> bool:
    """Say whether a row at the end of a table is a remark on it."""
    return bool(_NOTE.match(row[0].strip())) and not any(cell.strip() for cell in row[1:])


def may_be_footer(row: Row) -> bool:
    """Say whether `footer` could leave a row out, if it were at the end."""
    label = next(iter(_filled(row)), "")
    return bool(_NOTE.match(label) or _TOTAL.fullmatch(label))


def footer(
    ending: Sequence[Row], rows: int, total_of: Callable[[int, int], tuple[float, float] | None]
) -> tuple[int, list[str]]:
    """Return how many of a table's last rows are notes and totals, and what to say of them.

    `total_of(column, row)` gives the number in a cell and the sum of those above it, or None.
    """
    ending, remarks = list(ending[-MARGIN_ROWS:]), list[str]()
    if rows < 2 or not ending or len(ending[0]) < 2:
        return 0, []
    while ending and rows - len(remarks) > 1 and is_note(ending[-1]):
        remarks.append(remark(ending.pop(), "is taken for a note, and left out"))
    notes, last = len(remarks), ending[-1] if ending else []
    label, *others = _filled(last) or [""]
    if not (_TOTAL.fullmatch(label) and all(looks_numeric(x) or _ALL.fullmatch(x) for x in others)):
        return notes, remarks
    columns = [n for n, cell in enumerate(last) if looks_numeric(cell)][:100]
    totals = filter(None, (total_of(column, rows - notes - 1) for column in columns))
    if rows - notes > 2 and any(x and abs(added - x) <= 0.001 * abs(x) for x, added in totals):
        return notes + 1, [*remarks, remark(last, "holds totals, and is left out")]
    kept = remark(last, "is kept as data, since it is not the sum of the rows above")
    return notes, [*remarks, kept]


def remark(row: Row, verdict: str) -> str:
    return f"the row {', '.join(_filled(row))[:60]!r} {verdict}"


def warn_of(remarks: Iterable[str], source: object) -> None:
    for text in remarks:
        warnings.warn(f"{source}: {text}.", ReadingWarning, stacklevel=2)


def rows_of(columns: Iterable[Any], start: int, stop: int) -> list[Row]:
    """Return some rows of Arrow columns, with "" for a missing cell."""
    cells = ([cell or "" for cell in column[start:stop].to_pylist()] for column in columns)
    return list(zip(*cells, strict=True))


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


def is_units(row: Row, below: Sequence[Row]) -> bool:
    if (marks := _filled(row)) and marks == [f"({n + 1})" for n in range(len(marks))]:
        # The columns' numbers, unless the table writes negative ones so.
        return not any(re.fullmatch(r"\(\d+\)", cell) for other in below for cell in other)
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
