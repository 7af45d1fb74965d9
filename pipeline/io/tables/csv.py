"""From delimited text to columns of text."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from shoal._errors import InputError
from shoal.pipeline.io import options
from shoal.pipeline.io.tables import delimiters
from shoal.pipeline.io.tables.extra_rows import is_note
from shoal.pipeline.io.text import recoded, with_line_feeds

_MOST_COLUMNS = 200_000
_SAMPLE_BYTES, _MOST_SAMPLE_BYTES = 1 << 17, 1 << 23
#: Unicode keeps these for a program's own use. They carry cells' spaces and CRs past the parser.
_EDGE, _CR, _END = "\ufdd0", "\ufdd1", "\uffff"


class Dialect(NamedTuple):
    delimiter: str
    width: int
    title_lines: int


def read_columns(content: bytes, source: object, header: bool | None) -> tuple[list[Any], str]:
    """Return the trimmed columns, from the header down, and the delimiter."""
    original = recoded(content, source)
    content = with_line_feeds(original)
    if re.match(rb"[^\s,;|:\"]++(?:::[^\s:]++){2,}\n", content) and b"\t" not in content:
        original = content = content.replace(b"::", b"\t")  # As MovieLens has it.
    layout = _layout(content, source, header)
    if layout.width > _MOST_COLUMNS:
        raise InputError(
            f"{source} has {layout.width:,} columns, and a table may have {_MOST_COLUMNS:,}."
        )
    guarded = _guard_quoted_spaces(original, layout)
    columns = parse(with_line_feeds(guarded) if guarded else content, layout, source)
    columns = [pc.utf8_trim_whitespace(column) for column in columns]
    if guarded:
        columns = [pc.replace_substring(pc.utf8_trim(c, _EDGE), _CR, "\r") for c in columns]
    return columns, layout.delimiter


def after_lines(content: bytes, lines: int, start: int = 0) -> int:
    """Return the position after so many lines, or the end."""
    for _ in range(lines):
        if not (start := content.find(b"\n", start) + 1):
            return len(content)
    return start


def _layout(content: bytes, source: object, header: bool | None) -> Dialect:
    """Find the delimiter, the width and the header from the first rows."""
    skipped, given = options.skip_rows(), options.delimiter()
    given = given or delimiters.declared_delimiter(content[:_SAMPLE_BYTES].decode(errors="ignore"))
    start = after_lines(content, skipped or 0)
    start = re.compile(rb"(?:[ \t]*+\n)*+").match(content, start).end()  # type: ignore[union-attr]
    above = content.count(b"\n", 0, start)
    end = max(after_lines(content, 5, start), after_lines(content, 1, start + _SAMPLE_BYTES))
    sample = content[start : min(end, start + _MOST_SAMPLE_BYTES)].decode(errors="ignore")
    if not sample.strip():
        below = f" below line {skipped}" if skipped else ""
        raise InputError(f"Cannot read {source}: it is empty{below}.")
    # A spreadsheet that writes decimal commas has no delimiter to write in a single column.
    if (
        header
        and not given
        and re.fullmatch(r"[^\d,\n][^,;|\t\n]*\n(?:-?\d++(?:,\d++)?(?:\n|\Z))++", sample)
    ):
        given = ";"
    measure = partial(delimiters.evenness, has_titles=skipped is None)
    delimiter = given or delimiters.find_delimiter(sample, measure)
    if not delimiter or not (first := delimiters.first_rows(sample, delimiter)):
        return Dialect(delimiter or ",", 1, above)
    width, titles, _ = delimiters.outline([row for _, row in first], has_titles=skipped is None)
    return Dialect(delimiter, width, above + first[titles][0])


def _guard_quoted_spaces(content: bytes, layout: Dialect) -> bytes | None:
    """Mark cells that were quoted to keep spaces at their ends, or CRs. Return None if none was.

    Quotes mean nothing of the kind in a file that has them around every name.
    """
    if b'"' not in content or re.match(rb'"(?:\w(?:[\w .-]*\w)?)?"', content[:1000]):
        return None
    text, ends = content.decode(), rf"{re.escape(layout.delimiter)}\r\n"
    has_crs = "\r" in text and text[-1] == "\n" and text[-2] != "\r"  # But lines end without.
    if not (has_crs or re.search(rf'"(?:(?<![^{ends}]")\s|(?<=\s")[{ends}])', text)):
        return None

    def guard(cell: re.Match[str]) -> str:
        if cell["odd"] is not None or not cell[1]:
            return cell[0]
        inner = cell[1].replace("\r", _CR) if has_crs else cell[1]
        return f'"{_EDGE}{inner}{_EDGE}"'

    # The second choice takes an unclosed quote in one step, and not once for each later quote.
    cells = re.compile(rf'(?<![^{ends}])"((?:[^"]++|"")*+)(?:"(?=[{ends}]|\Z)|(?P<odd>))')
    return cells.sub(guard, text).encode()


def parse(content: bytes, layout: Dialect, source: object) -> list[Any]:
    """Return the columns as Arrow text, by Arrow's parser unless the file needs more care."""
    names = [str(number) for number in range(layout.width)]
    body = memoryview(content)[after_lines(content, layout.title_lines) :]
    quoted = b'"' in content
    odd_quotes = quoted and (f'{layout.delimiter} "'.encode() in content or content.count(b'"') % 2)
    if layout.delimiter != " " and not odd_quotes:
        # The slower parser accepts more, and can name the line.
        with suppress(pa.ArrowInvalid):
            return pyarrow.csv.read_csv(
                pa.py_buffer(body),
                pyarrow.csv.ReadOptions(
                    column_names=names, block_size=max(1 << 20, layout.width << 12)
                ),
                pyarrow.csv.ParseOptions(delimiter=layout.delimiter, newlines_in_values=quoted),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            ).columns
    rows = _checked_rows(str(body, "utf-8"), layout, source)
    pieces: list[list[Any]] = [[] for _ in names]
    while batch := list(islice(rows, max(100, 1_000_000 // layout.width))):
        for column, cells in zip(pieces, zip(*batch, strict=False), strict=False):
            column.append(pa.array(cells, pa.string()))
    return [pa.chunked_array(column, pa.string()) for column in pieces]


def _checked_rows(text: str, layout: Dialect, source: object) -> Iterator[list[str]]:
    """Yield rows that have at least the table's width, and nothing beyond it."""

    def refuse(lines_before: int, problem: str) -> InputError:
        return InputError(f"{source}, line {layout.title_lines + lines_before + 1}: {problem}.")

    # An unclosed quote swallows the rest of the file, and the last row here with it.
    rows = delimiters.split_rows(f"{text}\n{_END}", layout.delimiter)
    width = layout.width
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
        raise InputError(f"Cannot read {source}: {error}. Is a quotation mark left open?") from None
