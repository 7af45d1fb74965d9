"""The top of a table of text: its columns' names, a row of units, and its decimal mark."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow.compute as pc

from shoal._errors import InputError
from shoal.pipeline.io.tables.escapes import restored
from shoal.pipeline.io.tables.extra_rows import MARGIN_ROWS, is_units, remark, rows_of
from shoal.pipeline.io.tables.numbers import decimal_hint, looks_numeric, nulled

_SAMPLE_CELLS = 5000


class Header(NamedTuple):
    #: Each column's name, which may be "". None if the table has no header.
    cells: tuple[str, ...] | None
    #: How many rows are above the data.
    rows: int
    decimal_hint: str | None
    remarks: tuple[str, ...]

    def name_of(self, column: int) -> str:
        return (self.cells and self.cells[column]) or str(column + 1)

    def names(self, are_filled: Sequence[bool], source: object) -> dict[int, str]:
        """Return the columns' names by number, without those that trailing delimiters left."""
        kept = (n for n, x in enumerate(are_filled) if x or not self.cells or self.cells[n])
        names = {number: self.name_of(number) for number in kept}
        if repeated := [name for name, count in Counter(names.values()).items() if count > 1]:
            raise InputError(
                f"{source} has two columns named {repeated[0]!r}. Rename one or, if that row is "
                "not the header, give the lines above the header with --skip-rows."
            )
        return names


def as_cells(columns: list[Any]) -> list[Any]:
    """Return trimmed columns with their escapes undone, and null for blank cells."""
    return [nulled(restored(column), where=pc.equal(column, "")) for column in columns]


def without_empty_rows(columns: list[Any]) -> list[Any]:
    if not columns or not all(column.null_count for column in columns):
        return columns
    filled = pc.is_valid(pc.coalesce(*columns))
    return [column.filter(filled) for column in columns]


def rows_needed(width: int) -> int:
    """Return how many of the first rows `find_header` looks at."""
    return max(1 + MARGIN_ROWS, 2 + _SAMPLE_CELLS // width)


def find_header(columns: list[Any], delimiter: str, header: bool | None, source: object) -> Header:
    """With `header=None`, the first row is the header unless it holds a number."""
    if not columns or not len(columns[0]):
        raise InputError(f"Cannot read {source}: it has no rows.")
    top = rows_of(columns, 0, rows_needed(len(columns)))
    sample = (cell for row in top[: 2 + _SAMPLE_CELLS // len(columns)] for cell in row if cell)
    hint = decimal_hint(sample, delimiter)
    first, *below = top[: 1 + MARGIN_ROWS]
    if header is False or (header is None and any(map(_is_data, zip(first, *below, strict=True)))):
        return Header(None, 0, hint, ())
    is_wide = sum(map(any, zip(first, *below, strict=True))) > 1
    if is_wide and len(below) > 1 and is_units(below[0], below[1:]):
        return Header(
            tuple(first), 2, hint, (remark(below[0], "is taken for units, and left out"),)
        )
    return Header(tuple(first), 1, hint, ())


def _is_data(cells: Sequence[str]) -> bool:
    """Say whether a column begins with a number. Above plain numbers, 5% can only be a name."""
    is_name = (
        "%" in cells[0] and len(cells) > 1 and not any("%" in x or x == "0" for x in cells[1:])
    )
    return looks_numeric(cells[0]) and not is_name
