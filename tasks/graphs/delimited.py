"""Cuts an edge list into columns of text, whatever its separator, comments and titles.

`read_table` does not serve here: edge lists have comments anywhere, and their usual separator, a
run of blanks, must be fast on millions of lines.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from shoal.cluster.errors import InputError

_SAMPLE_LINES = 200
# A spreadsheet's #N/A or #REF! in the first column is a broken edge, not a comment.
_COMMENT = re.compile(rb'(?m)^[ \t]*(?:#(?!N/A|[A-Z/0]+[!?][,;\t])|%|//).*|[ \t]#(?: [^"\n]*)?$')
_ATTRIBUTES = re.compile(rb"(?m)\{(?:'.*)?\}$")  # As networkx's write_edgelist leaves them.
_WEIGHT = re.compile(rb"'weight': (?:np\.\w+\()?([^,})]+)")
_NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*|,\d+)?|\.\d+)(?:[eE][+-]?\d+)?")
_STAND_IN = "\x1f"  # For separators of several characters, which the parsers do not take.


def is_number(cell: str | None) -> bool:
    """Tell a number, with a decimal point or comma."""
    return cell is not None and _NUMBER.fullmatch(cell) is not None


class Delimited:
    """A file's rows, as Arrow columns of trimmed text. A blank cell is null."""

    def __init__(self, content: bytes, source: object) -> None:
        self.source, self._original = source, content
        if b"}" in content:
            content = _keep_weights(content)
        sample = list(islice(_uncommented_lines(content), _SAMPLE_LINES))
        if not sample:
            raise InputError(f"Cannot read {source}: it has no edges, only comments or blanks.")
        self._separator = _choose_separator([line for _, line in sample], source)
        rows = [_split(line, self._separator) for _, line in sample]
        titles = _count_titles(rows)
        start = sample[titles][0]
        self._lines_before = content.count(b"\n", 0, start)
        self._width = max(2, len(rows[titles]))
        self._content, self._start = self._tidy(content, start)
        self.columns = self._parse_quickly() or self._parse_carefully()

    def where(self, row: int) -> str:
        """Name the file and the line of a row."""
        line, _ = next(islice(self._rows(), row, None))
        return f"{self.source}, line {line}"

    def find_hashed_row(self) -> int | None:
        """Return the first line among the rows that is like a row whose first id starts with #."""
        if b"#" not in self._original:
            return None
        for match in re.finditer(rb"(?m)^#\w.*", self._original):
            cells = _split(match[0].decode(), self._separator)
            if len(cells) == self._width and _COMMENT.match(match[0]):
                line = self._original.count(b"\n", 0, match.start()) + 1
                if line > self._lines_before:
                    return line
        return None

    @property
    def _delimiter(self) -> str:
        return self._separator if len(self._separator) == 1 else _STAND_IN

    def _tidy(self, content: bytes, start: int) -> tuple[bytes, int]:
        """Empty the comments and unify the separators. Clean files are not even copied."""
        if any(content.find(mark, start) >= 0 for mark in (b"#", b"%", b"/")):
            content, start = _COMMENT.sub(b"", content[start:]), 0
        if len(self._separator) > 1:
            return content[start:].replace(self._separator.encode(), _STAND_IN.encode()), 0
        if self._separator == " " and content.find(b"\t", start) >= 0:
            return content[start:].replace(b"\t", b" "), 0
        return content, start

    def _parse_quickly(self) -> list[Any] | None:
        """Return the columns by Arrow's parser, or None if the file needs more care."""
        content, start = self._content, self._start
        quoted = content.find(b'"', start) >= 0
        if quoted and (b' "' in content or content.count(b'"', start) % 2):
            return None
        columns = self._read_csv(memoryview(content)[start:])
        if self._separator == " " and not (columns and all(map(_is_full, columns))):
            squeezed = content[start:]
            while b"  " in squeezed:
                squeezed = squeezed.replace(b"  ", b" ")
            squeezed = squeezed.replace(b" \n", b"\n").replace(b"\n ", b"\n").strip(b" ")
            columns = None if quoted else self._read_csv(squeezed)
        if columns is None:
            return None
        if quoted and any(pc.any(pc.match_substring(column, "\n")).as_py() for column in columns):
            return None
        padded = self._separator != " " and content.find(b" ", start) >= 0
        if padded or not content.isascii() or (self._separator != "\t" and b"\t" in content):
            columns = [pc.utf8_trim_whitespace(column) for column in columns]
            columns = [pc.if_else(pc.equal(column, ""), None, column) for column in columns]
        if not any(map(_is_full, columns)):
            filled = pc.is_valid(pc.coalesce(*columns))
            columns = [column.filter(filled) for column in columns]
        return columns

    def _read_csv(self, content: bytes | memoryview) -> list[Any] | None:
        names = [str(number) for number in range(self._width)]
        try:
            return pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(column_names=names),
                pyarrow.csv.ParseOptions(delimiter=self._delimiter),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    check_utf8=False,
                ),
            ).columns
        except pa.ArrowInvalid:
            return None

    def _parse_carefully(self) -> list[Any]:
        columns: list[list[str | None]] = [[] for _ in range(self._width)]
        needed = 0
        for line, cells in self._rows():
            # A last separator may be there or not, but other cells may not come and go.
            needed = needed or max(2, *(place + 1 for place, cell in enumerate(cells) if cell))
            if len(cells) < needed or any(cells[self._width :]):
                raise InputError(
                    f"{self.source}, line {line} has {len(cells)} field(s), not {needed}. Give "
                    "every row a source and a target, and all or none of them a weight."
                )
            for place, column in enumerate(columns):
                column.append(cells[place] or None if place < len(cells) else None)
        return [pa.chunked_array([column], pa.string()) for column in columns]

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each row that is not blank, with its line's number."""
        lines = io.BytesIO(self._content)
        lines.seek(self._start)
        for number, line in enumerate(lines, self._lines_before + 1):
            cells = _split(line.decode().removesuffix("\n"), self._delimiter)
            if cells and cells[-1].endswith("\0"):
                raise InputError(f"{self.source}, line {number}: a quotation mark is never closed.")
            if any(cells):
                yield number, cells


def _is_full(column: Any) -> bool:
    return column.null_count == 0


def _keep_weights(content: bytes) -> bytes:
    """Replace each dictionary of attributes by the weight in it."""
    default = b"1" if b"'weight'" in content else b""

    def weight(attributes: re.Match[bytes]) -> bytes:
        found = _WEIGHT.search(attributes[0])
        return found[1] if found else default

    return _ATTRIBUTES.sub(weight, content)


def _uncommented_lines(content: bytes) -> Iterator[tuple[int, str]]:
    """Yield each line that is not blank or a comment, with its offset."""
    offset = 0
    for line in io.BytesIO(content):
        text = _COMMENT.sub(b"", line).decode().removesuffix("\n")
        if text.strip(" \t,;|"):
            yield offset, text
        offset += len(line)


def _split(line: str, separator: str) -> list[str]:
    """Return a line's trimmed cells. If a quotation mark stays open, the last ends with a NUL."""
    if separator == " ":
        line = line.replace("\t", " ").strip()
    elif len(separator) > 1:
        line, separator = line.replace(separator, _STAND_IN), _STAND_IN
    if '"' not in line or len(line) > csv.field_size_limit() - 2:
        cells = line.split(separator)
        return [cell.strip() for cell in cells if cell or separator != " "]
    cells = next(csv.reader([line + "\n", "\0"], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _choose_separator(lines: list[str], source: object) -> str:
    """Return the first separator that cuts most lines. A space stands for any run of blanks."""
    later = lines[len(lines) // 2 :]
    numbers = all(len(cells := line.split()) > 1 and all(map(is_number, cells)) for line in later)
    if numbers and any(" " in line or "\t\t" in line for line in later):
        return " "
    arrows = re.findall(r" [^\w\s\"]{1,3} ", lines[-1])[:1]
    for separator in ("\t", ";", ",", "|", *arrows, " ", "::", "->", ":"):
        if 2 * sum(len(_split(line, separator)) > 1 for line in later) > len(later):
            return separator
    for separator in ("\t", ";", ",", "|", " "):  # A broken file: its first row decides.
        if len(_split(lines[0], separator)) > 1:
            return separator
    raise InputError(
        f"Cannot read {source} as an edge list: {lines[0][:40]!r} is not a source and a target."
    )


def _count_titles(rows: list[list[str]]) -> int:
    """Count the first rows that can be neither edges nor the header."""
    filled = [[cell for cell in row if cell] for row in rows]
    later = filled[len(rows) // 2 :]
    width = Counter(map(len, later)).most_common(1)[0][0]
    numeric = all(is_number(cell) for row in later for cell in row[:2])
    for number, row in enumerate(filled[:-1]):
        if not row or is_number(row[0]):
            return number
        # Above numbers, only the last row of words can be the header.
        words_follow = not any(map(is_number, filled[number + 1]))
        unlike = words_follow or width not in (len(row), len(rows[number]))
        if len(row) > 1 and not (numeric and unlike and not is_number(row[1])):
            return number
    return len(rows) - 1
