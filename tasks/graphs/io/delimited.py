"""Finds where an edge list's rows begin, and has the table reader's parser cut them.

Unlike other tables, edge lists have comments anywhere, networkx's attributes, and delimiters of
several characters. The usual one, a run of blanks, must be fast on millions of lines.
"""

import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from typing import Any

import numpy as np
import pyarrow.compute as pc

from shoal._errors import InputError
from shoal.pipeline.io import options
from shoal.pipeline.io.tables import csv
from shoal.pipeline.io.tables.delimiters import STAND_IN, cuts_most, find_delimiter, first_rows
from shoal.pipeline.io.tables.dialect import Dialect, after_lines
from shoal.pipeline.io.tables.escapes import restored
from shoal.pipeline.io.tables.extra_rows import rows_of
from shoal.pipeline.io.tables.numbers import looks_numeric, nulled
from shoal.tasks.graphs.edge_table import column_roles, named_ends
from shoal.tasks.graphs.notes import note

_SAMPLE_LINES = 200
_MOST_COLUMNS = 1000
_HEADER_ROWS = 4
# A spreadsheet's #N/A or #REF! in the first column is a broken edge, not a comment.
# Both patterns take in what they then leave as it is, or a long line would be searched many times.
_COMMENT = re.compile(
    rb'(?m)^[ \t]*(?:#(?!N/A|[A-Z/0]+[!?][,;\t])|%|//).*|([ \t]# [^"\n]*")|[ \t]#(?: .*)?$'
)
_ATTRIBUTES = re.compile(rb"(?m)\{'.*|\{\}$")  # As networkx's write_edgelist leaves them.
_HASHED = re.compile(rb"(?m)^#\w.*")
_WEIGHT = re.compile(rb"'weight': (?:np\.\w+\()?([^,})]+)")
_SPACES_TO_TABS = bytes.maketrans(b" ", b"\t")


def is_number(cell: str | None) -> bool:
    """Tell a number, with either decimal mark, from text and from a blank cell."""
    return cell is not None and looks_numeric(cell) and cell[-1] != ","


class Delimited:
    """A file's rows, as Arrow columns of trimmed text. A blank cell is null.

    Text that `is_sheet` was made from a workbook, with tabs, and without the rows to skip.
    """

    def __init__(
        self, content: bytes, source: object, header: bool | None, *, is_sheet: bool = False
    ) -> None:
        self.source, self._original = source, content
        if b"}" in content:
            content = _keep_weights(content)
        skipped = 0 if is_sheet else options.skip_rows() or 0
        sample = list(islice(_uncommented_lines(content, skipped), _SAMPLE_LINES))
        if not sample:
            raise InputError(f"Cannot read {source}: it has no edges, only comments or blanks.")
        lines = [line for _, line in sample]
        given = "\t" if is_sheet else options.delimiter()
        self.delimiter = given or _delimiter_of(lines, source)
        rows = [_split(line, self.delimiter) for line in lines]
        titles = _count_titles(rows, header) if options.skip_rows() is None else 0
        start, self._width = sample[titles][0], _width(rows[titles:])
        if self._width > _MOST_COLUMNS:
            raise InputError(
                f"{source} has {self._width:,} columns, and the limit is {_MOST_COLUMNS:,}. An "
                "edge list has a source, a target and perhaps a weight in each row."
            )
        if alike := [n for n in range(titles) if _fills(rows[n], self._width)]:
            line = content.count(b"\n", 0, sample[alike[0]][0]) + 1
            note(
                f"{source}, line {line} is taken for a title, and left out. If it is not, give the "
                f"number of lines to leave out with {options.flag('skip-rows')}."
            )
        self._lines_before = content.count(b"\n", 0, start)
        above = content[: after_lines(content, skipped)].decode().splitlines()[-1:]
        #: The cells of the last line that the user had skipped.
        self.skipped = _split("".join(above), self.delimiter)
        content, self._mark = _unified(content[start:], self.delimiter)
        self._content = b"\n" * self._lines_before + content  # Lines keep their numbers.
        self.columns = self._parse()

    def where(self, row: int) -> str:
        """Name the file and the line of a row."""
        lines = enumerate(io.BytesIO(self._content), 1)
        filled = (n for n, line in lines if line.decode().replace(self._mark, "").strip(' "\t\n'))
        return f"{self.source}, line {next(islice(filled, row, None), '?')}"

    def advice_on_header(self, row: int) -> str:
        """Return what to add to a complaint about a row, if that may be a part of the header."""
        top = rows_of(self.columns, 0, _HEADER_ROWS + 1)
        words = len(list(takewhile(lambda cells: not any(map(is_number, cells)), top)))
        rows = words if words < len(top) else 2  # With no numbers below, it could have any.
        if row >= rows or rows < 2:
            return ""
        if names_other_columns(top[0], top[:rows][-1]):
            return f" If the header has {rows} rows, remove all but its first."
        return (
            f" If the header has {rows} rows, give the number of lines above its last with "
            f"{options.flag('skip-rows')}."
        )

    def find_hashed_row(self) -> int | None:
        """Return the first line among the rows that is like a row whose first id starts with #."""
        if b"#" not in self._original:
            return None
        start = after_lines(self._original, self._lines_before)
        for match in _HASHED.finditer(self._original, start):
            cells = _split(match[0].decode(), self.delimiter)
            if len(cells) == self._width and _COMMENT.match(match[0]):
                return self._original.count(b"\n", 0, match.start()) + 1
        return None

    def _parse(self) -> list[Any]:
        content = self._content
        layout = Dialect(self._mark, self._width, self._lines_before)
        try:
            columns = csv.parse(content, layout, self.source)
        except InputError as error:
            raise InputError(str(error).replace(repr(self._mark), repr(self.delimiter))) from None
        quoted = b'"' in content
        blanks = {b" ", b"\t"} - {self._mark.encode()}
        if quoted or not content.isascii() or any(blank in content for blank in blanks):
            columns = [pc.utf8_trim_whitespace(column) for column in columns]
        if self.delimiter in ("\t", ",") and b"'" in content:  # As `write_table` has it.
            columns = [restored(column) for column in columns]
        columns = [_without_blanks(column) for column in columns]
        if all(column.null_count for column in columns):
            filled = pc.is_valid(pc.coalesce(*columns))
            columns = [column.filter(filled) for column in columns]
        if quoted:  # No id has several lines, and the edges between two stray marks would be lost.
            found = [pc.index(pc.match_substring(c, "\n"), True).as_py() for c in columns]
            if rows := [row for row in found if row >= 0]:
                raise InputError(
                    f"{self.where(min(rows))}: a quotation mark is not closed on its line, and an "
                    "id cannot hold a line break."
                )
        return columns


def names_other_columns(first: Sequence[str], last: Sequence[str]) -> bool:
    """Say whether a header's first row has the ends or the weights where its last would not."""
    if len(first) != len(last) or named_ends(last) or not named_ends(first):
        return False
    return column_roles(first, len(first))[:3] != column_roles(last, len(last))[:3]


def _fills(row: list[str], width: int) -> bool:
    """Tell a row that has the shape of an edge."""
    return len(row) == width and all(row)


def _without_blanks(column: Any) -> Any:
    return nulled(column, where=pc.equal(column, ""))


def _width(rows: list[list[str]]) -> int:
    """Return the first row's number of cells, without blank ones at its end that others lack."""
    filled = max((place + 1 for place, cell in enumerate(rows[0]) if cell), default=0)
    return max(2, filled, min(map(len, rows)))


def _unified(content: bytes, delimiter: str) -> tuple[bytes, str]:
    """Return the text without its comments, and the one character that then ends its cells."""
    if any(mark in content for mark in (b"#", b"%", b"/")):
        content = _uncommented(content)
    if len(delimiter) > 1:
        return content.replace(delimiter.encode(), STAND_IN.encode()), STAND_IN
    if delimiter != " " or b'"' in content:
        return content, delimiter
    content = content.translate(_SPACES_TO_TABS)  # Only then does the parser take its fast route.
    gaps = np.frombuffer(content, np.uint8) <= ord("\n")
    if (gaps[1:] & gaps[:-1]).any():  # Far quicker than the searches below.
        while b"\t\t" in content:
            content = content.replace(b"\t\t", b"\t")
        content = content.replace(b"\t\n", b"\n").replace(b"\n\t", b"\n")
    return content.strip(b"\t"), "\t"


def _keep_weights(content: bytes) -> bytes:
    """Replace each dictionary of attributes by the weight in it."""
    default = b"1" if b"'weight'" in content else b""

    def weight(attributes: re.Match[bytes]) -> bytes:
        if not attributes[0].endswith(b"}"):
            return attributes[0]
        found = _WEIGHT.search(attributes[0])
        return found[1] if found else default

    return _ATTRIBUTES.sub(weight, content)


def _uncommented(content: bytes) -> bytes:
    return _COMMENT.sub(rb"\1", content)


def _uncommented_lines(content: bytes, skipped: int) -> Iterator[tuple[int, str]]:
    """Yield each line that is not blank or a comment, with its offset."""
    lines = io.BytesIO(content)
    offset = lines.seek(after_lines(content, skipped))
    for line in lines:
        text = _uncommented(line).decode().removesuffix("\n")
        if text.strip(" \t,;|"):
            yield offset, text
        offset += len(line)


def _split(line: str, delimiter: str) -> list[str]:
    """Return a line's trimmed cells."""
    return [cell.strip() for _, row in first_rows(line, delimiter) for cell in row]


def _delimiter_of(lines: list[str], source: object) -> str:
    """Judge by the later lines, which are no titles. Among numbers, a comma is a decimal mark."""
    later = lines[len(lines) // 2 :]
    numbers = all(len(cells := line.split()) > 1 and all(map(is_number, cells)) for line in later)
    if numbers and any(" " in line or "\t\t" in line for line in later):
        return " "
    arrows = re.findall(r" [^\w\s\"]{1,3} ", lines[-1])[:1]
    marks = ("\t", ";", ",", "|", *arrows, " ", "::", "->", ":")
    found = find_delimiter("\n".join(later), cuts_most, marks)
    if found := found or find_delimiter(lines[0], cuts_most):  # A broken file's first row decides.
        return found
    raise InputError(
        f"Cannot read {source} as an edge list: {lines[0][:40]!r} is not a source and a target. "
        f"If it is, give what separates them with {options.flag('delimiter')}."
    )


def _count_titles(rows: list[list[str]], header: bool | None) -> int:
    """Count the first rows that can be neither edges nor the header."""
    filled = [[cell for cell in row if cell] for row in rows]
    later = filled[len(rows) // 2 :]
    width = Counter(map(len, later)).most_common(1)[0][0]
    numeric = all(is_number(cell) for row in later for cell in row[:2])
    for number, row in enumerate(filled[:-1]):
        if not row or is_number(row[0]):
            return number
        if header is False and _fills(rows[number], width):
            return number
        is_named = named_ends(row) and not named_ends(filled[number + 1])
        if is_named and len(rows[number]) == len(rows[-1]):
            return number
        # Above numbers, only the last row of words can be the header.
        words_follow = not any(map(is_number, filled[number + 1]))
        unlike = words_follow or width not in (len(row), len(rows[number]))
        if len(row) > 1 and not (numeric and unlike and not is_number(row[1])):
            return number
    return len(rows) - 1
