"""What the start of a text file or a workbook says of how to read the rest."""

import codecs
from contextlib import closing
from itertools import count
from typing import Any, NamedTuple

from shoal.pipeline.io import options
from shoal.pipeline.io.tables import csv, excel
from shoal.pipeline.io.tables.dialect import Dialect, after_any_lines, find_dialect, sample_end
from shoal.pipeline.io.tables.files import TableFile, Text
from shoal.pipeline.io.tables.header import (
    Header,
    as_cells,
    find_header,
    rows_needed,
    without_empty_rows,
)
from shoal.pipeline.io.tables.ranges import row_edge
from shoal.pipeline.io.text import check_is_text, is_utf8, recoded_from, with_line_feeds

_FIRST_BYTES = 3 << 16


class Head(NamedTuple):
    header: Header
    width: int
    #: None for a workbook.
    dialect: Dialect | None = None
    #: The bytes and the lines above the data.
    start: int = 0
    lines: int = 0
    #: None until all of the file has been seen.
    encoding: str | None = None

    @property
    def separator(self) -> str:
        assert self.dialect is not None
        delimiter = self.dialect.delimiter
        return "::" if self.dialect.has_colons and delimiter == "\t" else delimiter

    def columns(self, rows: bytes, source: str, lines_above: int = 0) -> tuple[list[Any], bool]:
        """Return the cells of the rows that are not empty, and whether `csv.read_plain` would."""
        assert self.dialect is not None
        text = recoded_from(self.encoding or likely_encoding(rows), rows, source)
        # Each core has a range of its own.
        cells, is_plain = csv.read_columns(
            text, self.dialect, source, lines_above, use_threads=False
        )
        columns = without_empty_rows(cells)
        return columns, is_plain and len(columns[0]) == len(cells[0])


def likely_encoding(piece: bytes) -> str:
    """Return what a piece of a file is read as, until all of the file has been seen."""
    if is_utf8(piece):
        return "utf-8"
    return given if (given := options.encoding()) and given != "utf-8" else "cp1252"


def count_lines(text: bytes) -> int:
    return text.count(b"\n") + (text.count(b"\r") - text.count(b"\r\n") if b"\r" in text else 0)


def read_sheet(file: TableFile, header: bool | None) -> tuple[Head, list[Any]]:
    """Return a workbook's head, and the cells below it."""
    columns = without_empty_rows(as_cells(excel.read_columns(file.content(), file.url)))
    found = find_header(columns, ",", header, file.url)
    return Head(found, len(columns)), [column[found.rows :] for column in columns]


def read_head(file: TableFile, header: bool | None, encoding: str | None = None) -> Head:
    if file.format == "workbook":
        return read_sheet(file, header)[0]
    with closing(Text(file, memory=1 << 62)) as text:
        sizes = (_FIRST_BYTES << 2 * n for n in count())
        return next(filter(None, (_head_in(text, x, file.url, header, encoding) for x in sizes)))


def _head_in(
    text: Text, size: int, source: str, header: bool | None, encoding: str | None
) -> Head | None:
    """Return None if it takes more than `size` bytes to tell."""
    start = text.read(0, size)
    if not (is_all := len(start) < size):
        start = start[: max(start.rfind(b"\n"), start.rfind(b"\r", 0, -1)) + 1]
    content = recoded_from(encoding or likely_encoding(start), start, source)
    check_is_text(content := content.removeprefix(codecs.BOM_UTF8), source)
    if not is_all and sample_end(lines := with_line_feeds(content)) == len(lines):
        return None
    dialect = find_dialect(content, source, header)
    first = after_any_lines(start, dialect.title_lines) or 3 * start.startswith(codecs.BOM_UTF8)
    head = Head(Header(None, 0, None, ()), dialect.width, dialect, encoding=encoding)

    def cells(begin: int, end: int) -> list[Any]:
        return head.columns(text.read(begin, end), source, dialect.title_lines)[0]

    columns = cells(first, row_edge(text.read, head.separator, first, len(start)))
    if not is_all and len(columns[0]) < rows_needed(dialect.width):
        return None
    found, passed = find_header(columns, dialect.delimiter, header, source), 0
    while passed < found.rows:
        stop = row_edge(text.read, head.separator, first, first + 1)
        passed, first = passed + len(cells(first, stop)[0]), stop
    return head._replace(header=found, start=first, lines=count_lines(text.read(0, first)))
