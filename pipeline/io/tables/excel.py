"""From a sheet of an xlsx workbook to columns of text.

A formula gives the value that was last saved with it, and is refused if it has none. A number with
the format 000 keeps its zeros. Hidden rows are read. Of several sheets, the one visible sheet that
holds a table is taken.
"""

import datetime
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import Any

import pyarrow as pa

from shoal._errors import InputError
from shoal.pipeline.io import options
from shoal.pipeline.io.compression import Archive, check_unpacked
from shoal.pipeline.io.tables.extra_rows import count_titles

_MOST_ROWS = 1 << 20  # Excel's own limit.
_MOST_CELLS = 20_000_000
#: Less than for other archives, since XML takes fifty times its size in memory.
_XML_ALWAYS_ALLOWED = 5_000_000
_SAMPLE_ROWS = 60
#: A formula with no result. One whose result is empty text has the type "str".
_UNCALCULATED = re.compile(
    rb'<c r="(\w+)"(?![^<>]*t="str")[^<>]*+><f\b[^<>]*+>(?:[^<>]*+</f>)?(?:<v ?/>|<v></v>)?</c>'
)

#: The text of a row's filled cells, by the column's number.
_Row = dict[int, str]


def is_workbook(archive: Archive) -> bool:
    return "xl/workbook.xml" in archive.names


def read_columns(content: bytes, source: object) -> list[Any]:
    """Return the trimmed columns of the chosen sheet, from the header down."""
    rows = sheet_rows(content, source)
    if rows and options.skip_rows() is None:
        rows = rows[count_titles(rows[:_SAMPLE_ROWS], len(rows[0])) :]
    return [pa.array(cells, pa.large_string()) for cells in zip(*rows, strict=True) if any(cells)]


def sheet_rows(content: bytes, source: object) -> list[list[str]]:
    """Return the chosen sheet's cells as text, without its empty rows and columns."""
    import openpyxl

    archive = Archive(content, source)
    archive.check_whole(allowed=_XML_ALWAYS_ALLOWED)
    reader = _Reader(source, len(content))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # Of styles that it cannot keep.
            options = {"read_only": True, "data_only": True, "keep_links": False}
            with closing(openpyxl.load_workbook(io.BytesIO(content), **options)) as book:
                sheet = reader.choose(book.worksheets)
                rows = list(reader.rows(sheet))
                _check_formulas(archive.read(sheet._worksheet_path), source)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # openpyxl lets out whatever a damaged file trips over.
        raise InputError(f"Cannot read {source}: the workbook is damaged ({error}).") from None
    used = sorted(set().union(*rows))
    reader.check_cells(len(rows) * len(used))
    return [[row.get(number, "") for number in used] for row in rows]


def _check_formulas(xml: bytes, source: object) -> None:
    """Programs such as pandas save formulas without results, which would read as blank cells."""
    if b"<f" in xml and (cell := _UNCALCULATED.search(xml)):
        raise InputError(
            f"Cannot read {source}: the formula in {cell[1].decode()} was never calculated. Open "
            "the workbook in a spreadsheet program, and save it again."
        )


class _Reader:
    """Reads sheets, counting all that it meets towards the limits."""

    def __init__(self, source: object, file_size: int) -> None:
        self._source, self._file_size = source, file_size
        self._cells = self._letters = 0
        self._decimal = options.decimal() or "."

    def choose(self, sheets: list[Any]) -> Any:
        """Return the sheet that was asked for, or else the only one that holds a table."""
        if len(sheets) == 1:
            return sheets[0]
        if (wanted := options.sheet()) is None:
            shown = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
            tops = [(sheet, list(islice(self.rows(sheet), _SAMPLE_ROWS))) for sheet in shown]
            tables = [sheet for sheet, top in tops if sum(len(row) > 1 for row in top) > 1]
            sheets = tables or [sheet for sheet, top in tops if top] or sheets[:1]
            if len(sheets) == 1:
                return sheets[0]
            problem = "has several tables"
        else:
            by_name = {str(number): sheet for number, sheet in enumerate(sheets, 1)}
            by_name |= {sheet.title.strip().casefold(): sheet for sheet in sheets}
            if (found := by_name.get(wanted.strip().casefold())) is not None:
                return found
            problem = f"has no sheet {wanted!r}"
        names = ", ".join(repr(sheet.title) for sheet in sheets[:20])
        raise InputError(
            f"{self._source} {problem}. Choose among {names} with {options.flag('sheet')}."
        )

    def rows(self, sheet: Any) -> Iterator[_Row]:
        """Yield the rows that are not blank."""
        sheet.reset_dimensions()  # The range that a sheet claims is often wrong, either way.
        skipped, checked = options.skip_rows() or 0, 0
        for number, cells in enumerate(sheet.iter_rows()):
            if number >= _MOST_ROWS:
                raise InputError(f"Cannot read {self._source}: it has a row past {_MOST_ROWS:,}.")
            self._cells += len(cells) or 1
            self.check_cells(self._cells)
            texts = (
                (n, self._text(cell)) for n, cell in enumerate(cells) if cell.value is not None
            )
            row = {n: text for n, text in texts if text}
            # A text is stored once, however many cells repeat it.
            self._letters += sum(map(len, row.values()))
            if self._letters > checked + 1_000_000:
                check_unpacked(checked := self._letters, self._file_size, self._source)
            if row and number >= skipped:
                yield row

    def check_cells(self, count: int) -> None:
        if count > _MOST_CELLS:
            raise InputError(
                f"Cannot read {self._source}: it spans more than {_MOST_CELLS:,} cells. Delete "
                "stray cells far from the table, or save it as CSV."
            )

    def _text(self, cell: Any) -> str:
        value = cell.value
        if isinstance(value, str):
            return _unescaped(value).strip()
        if isinstance(value, datetime.datetime):
            return value.isoformat(" ").removesuffix(" 00:00:00")
        if isinstance(value, float):
            if not (value.is_integer() and abs(value) < 2**63):
                return repr(value).replace(".", self._decimal)
            value = int(value)
        # 007 may be stored as 7, with the format 000.
        if cell.data_type == "n" and not (digits := cell.number_format).strip("0"):
            return str(value).zfill(min(len(digits), 30))
        return str(value)


def _unescaped(text: str) -> str:
    """Restore control characters, which XML cannot hold."""
    if "_x00" not in text:
        return text
    return re.sub(r"_x00([01][0-9A-F])_", lambda code: chr(int(code[1], 16)), text)
