"""From delimited text to columns of text."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from shoal._errors import InputError
from shoal.pipeline.io.tables import delimiters
from shoal.pipeline.io.tables.buffers import arrow_copy
from shoal.pipeline.io.tables.dialect import Dialect, after_lines
from shoal.pipeline.io.tables.extra_rows import is_note
from shoal.pipeline.io.tables.header import as_cells
from shoal.pipeline.io.tables.row_ends import ends_in_quotes
from shoal.pipeline.io.text import with_line_feeds

#: Unicode keeps these for a program's own use. They carry cells' spaces and CRs past the parser.
_EDGE, _CR, _END = "\ufdd0", "\ufdd1", "\uffff"
#: The bytes with which one of Unicode's spaces, or an escape, may start or end.
_SPACES = [chr(code).encode() for code in range(0x3001) if chr(code).isspace()]
_BAD_FIRST = np.isin(range(256), [ord("'"), *(space[0] for space in _SPACES)])
_BAD_LAST = np.isin(range(256), [space[-1] for space in _SPACES])


def read_columns(
    rows: bytes, dialect: Dialect, source: object, lines_above: int, *, use_threads: bool = True
) -> tuple[list[Any], bool]:
    """Return the cells of some whole rows in UTF-8, and whether `read_plain` gives the same."""
    rows = rows.replace(b"::", b"\t") if dialect.has_colons else rows
    is_quoted, columns = b'"' in rows, None
    if dialect.delimiter != " " and not (is_quoted and _may_be_open(rows, dialect.delimiter)):
        columns = _by_arrow(rows, dialect, use_threads=use_threads, blanks=[""])
    if columns and not any(map(_needs_care, columns)):
        return columns, not dialect.has_colons
    guarded = _guard_quoted_spaces(rows, dialect) if dialect.keeps_spaces else None
    if is_quoted or columns is None:
        content, layout = with_line_feeds(guarded or rows), dialect._replace(title_lines=0)
        columns = parse(content, layout, source, lines_above, use_threads=use_threads)
    columns = [pc.utf8_trim_whitespace(column) for column in columns]
    if guarded:
        columns = [pc.replace_substring(pc.utf8_trim(c, _EDGE), _CR, "\r") for c in columns]
    return as_cells(columns), False


def read_plain(rows: bytes, dialect: Dialect, types: Mapping[int, pa.DataType]) -> list[Any] | None:
    """Have Arrow convert some columns as it parses them. Return None if a cell does not fit."""
    return _by_arrow(rows, dialect, types, use_threads=False, blanks=[""])


def _guard_quoted_spaces(content: bytes, layout: Dialect) -> bytes | None:
    """Mark cells that were quoted to keep spaces at their ends, or CRs, if any was."""
    if b'"' not in content:
        return None
    text, ends = content.decode(), rf"{re.escape(layout.delimiter)}\r\n"
    has_crs = layout.keeps_crs and "\r" in text
    if not (has_crs or re.search(rf'"(?:(?<![^{ends}]")\s|(?<=\s")(?:[{ends}]|\Z))', text)):
        return None

    def guard(cell: re.Match[str]) -> str:
        if cell["odd"] is not None or not cell[1]:
            return cell[0]
        inner = cell[1].replace("\r", _CR) if has_crs else cell[1]
        return f'"{_EDGE}{inner}{_EDGE}"'

    # The second choice takes an unclosed quote in one step, and not once for each later quote.
    cells = re.compile(rf'(?<![^{ends}])"((?:[^"]++|"")*+)(?:"(?=[{ends}]|\Z)|(?P<odd>))')
    return cells.sub(guard, text).encode()


def parse(
    content: bytes,
    layout: Dialect,
    source: object,
    lines_above: int = 0,
    *,
    use_threads: bool = True,
) -> list[Any]:
    """Return the columns as Arrow text, by Arrow's parser unless the file needs more care."""
    body, mark = content[after_lines(content, layout.title_lines) :], layout.delimiter
    is_odd = b'"' in body and (_has_spaced_quote(body, mark) or _may_be_open(body, mark))
    if mark != " " and not is_odd and (columns := _by_arrow(body, layout, use_threads=use_threads)):
        return columns
    # The slower parser accepts more, and can name the line.
    rows = _checked_rows(body.decode(), layout, source, lines_above)
    pieces: list[list[Any]] = [[] for _ in range(layout.width)]
    while batch := list(islice(rows, max(100, 1_000_000 // layout.width))):
        for column, cells in zip(pieces, zip(*batch, strict=False), strict=False):
            column.append(pa.array(cells, pa.string()))
    return [pa.chunked_array(column, pa.string()) for column in pieces]


def _by_arrow(
    rows: bytes,
    layout: Dialect,
    types: Mapping[int, pa.DataType] | None = None,
    *,
    use_threads: bool,
    blanks: Sequence[str] = (),
) -> list[Any] | None:
    names = [str(number) for number in range(layout.width)]
    chosen = {names[n]: x for n, x in types.items()} if types else dict.fromkeys(names, pa.string())
    size = max(1 << 20, layout.width << 12)
    with suppress(pa.ArrowInvalid):
        return pyarrow.csv.read_csv(
            arrow_copy(rows),
            pyarrow.csv.ReadOptions(column_names=names, block_size=size, use_threads=use_threads),
            pyarrow.csv.ParseOptions(delimiter=layout.delimiter, newlines_in_values=b'"' in rows),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=chosen,
                include_columns=list(chosen),
                null_values=blanks,
                strings_can_be_null=True,
            ),
        ).columns
    return None


def _needs_care(column: Any) -> bool:
    """Tell whether some cell may have a space at an end, an escape at its start, or a CR."""
    for chunk in column.chunks:
        _, offsets, data = chunk.buffers()
        # As signed bytes, all but ASCII is below the apostrophe too.
        if np.frombuffer(data or b"", np.int8).min(initial=127) > ord("'"):
            continue
        text, ends = np.frombuffer(data, np.uint8), np.frombuffer(offsets, np.int32, len(chunk) + 1)
        firsts, lasts = text.take(ends[:-1], mode="clip"), text.take(ends[1:] - 1, mode="clip")
        if _BAD_FIRST.take(firsts).any() or _BAD_LAST.take(lasts).any() or (text == 13).any():
            return True
    return False


def _has_spaced_quote(rows: bytes, delimiter: str) -> bool:
    """Arrow would take that quotation mark for text."""
    starts = re.escape(delimiter.encode())
    return b' "' in rows and bool(re.search(rb'[\n%s] +"' % starts, b"\n" + rows))


def _may_be_open(rows: bytes, delimiter: str) -> bool:
    """Arrow would take all that follows an unclosed quote for one cell."""
    return rows.count(b'"') % 2 == 1 or ends_in_quotes(rows, delimiter)


def _checked_rows(text: str, layout: Dialect, source: object, above: int) -> Iterator[list[str]]:
    """Yield rows that have at least the table's width, and nothing beyond it."""
    above += layout.title_lines

    def refuse(lines_before: int, problem: str) -> InputError:
        return InputError(f"{source}, line {above + lines_before + 1}: {problem}.")

    # An unclosed quote swallows the rest of the file, and the last row here with it.
    rows = delimiters.split_rows(f"{text}\n{_END}", layout.delimiter)
    width, line = layout.width, -1
    try:
        for line, row in rows:
            if row == [_END]:
                return
            if row[-1].endswith(_END):
                raise refuse(line, "a quotation mark is never closed")
            if len(row) < width and is_note(row):
                continue
            if len(row) != width and (len(row) < width or any(map(str.strip, row[width:]))):
                raise refuse(
                    line,
                    f"{len(row)} fields, but the table has {width}, with the delimiter "
                    f"{layout.delimiter!r}. Mend the line, or see --delimiter and --skip-rows",
                )
            yield row
    except csv.Error as error:
        raise InputError(
            f"Cannot read {source} after line {above + line + 1}: {error}. Is a quotation mark "
            "left open?"
        ) from None
