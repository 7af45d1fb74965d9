"""From delimited text to columns of text."""

import csv
import re
from collections.abc import Iterator, Sequence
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
from shoal.pipeline.io.tables.row_ends import ends_in_quotes, row_ends
from shoal.pipeline.io.text import with_line_feeds

_MOST_COLUMNS = 200_000
_SAMPLE_BYTES, _MOST_SAMPLE_BYTES = 1 << 17, 1 << 23
#: Unicode keeps these for a program's own use. They carry cells' spaces and CRs past the parser.
_EDGE, _CR, _END = "\ufdd0", "\ufdd1", "\uffff"
_COLONS = re.compile(rb"[^\s,;|:\"]++(?:::[^\s:]++){2,}\n")
#: ASCII text without any of these has nothing to trim.
_BLANKS = b' \t"\v\f\x1c\x1d\x1e\x1f'


class Dialect(NamedTuple):
    delimiter: str
    width: int
    title_lines: int
    #: Whether quotes keep the spaces at a cell's ends, and the CRs in it.
    keeps_spaces: bool = False
    keeps_crs: bool = False
    #: Whether the file has MovieLens's `::` for each delimiter.
    has_colons: bool = False


def find_dialect(start: bytes, source: object, header: bool | None) -> Dialect:
    """Return how a file is written, given its start as UTF-8: at least up to its `sample_end`."""
    content = with_line_feeds(start)
    sample = content[: sample_end(content)]
    has_colons = bool(_COLONS.match(sample)) and b"\t" not in sample
    dialect = _layout(sample.replace(b"::", b"\t") if has_colons else sample, source, header)
    if dialect.width > _MOST_COLUMNS:
        raise InputError(
            f"{source} has {dialect.width:,} columns, and a table may have {_MOST_COLUMNS:,}."
        )
    # Quotes mean nothing of the kind in a file that has them around every name.
    keeps_spaces = not re.match(rb'"(?:\w(?:[\w .-]*\w)?)?"', start[:1000])
    first = after_any_lines(start, dialect.title_lines)
    top = start[first : first + _SAMPLE_BYTES]
    ends = row_ends(top, dialect.delimiter)
    keeps_crs = len(ends) > 0 and all(re.match(rb"[^\r]\n", top[n - 2 : n]) for n in ends[[0, -1]])
    return dialect._replace(keeps_spaces=keeps_spaces, keeps_crs=keeps_crs, has_colons=has_colons)


def read_columns(
    rows: bytes, dialect: Dialect, source: object, lines_above: int, **parsing: Any
) -> list[Any]:
    """Return the trimmed columns of some whole rows in UTF-8. `parsing` is as for `parse`."""
    rows = rows.replace(b"::", b"\t") if dialect.has_colons else rows
    guarded = _guard_quoted_spaces(rows, dialect) if dialect.keeps_spaces else None
    content = with_line_feeds(guarded or rows)
    columns = parse(content, dialect._replace(title_lines=0), source, lines_above, **parsing)
    if not rows.isascii() or any(
        x in rows for x in _BLANKS.replace(dialect.delimiter.encode(), b"")
    ):
        columns = [pc.utf8_trim_whitespace(column) for column in columns]
    if guarded:
        columns = [pc.replace_substring(pc.utf8_trim(c, _EDGE), _CR, "\r") for c in columns]
    return columns


def sample_end(content: bytes) -> int:
    """Return where the lines end that decide the dialect of text with line feeds."""
    start = _first_line(content)
    end = max(after_lines(content, 5, start), after_lines(content, 1, start + _SAMPLE_BYTES))
    return min(end, start + _MOST_SAMPLE_BYTES)


def after_any_lines(content: bytes, lines: int) -> int:
    """Do as `after_lines` does, for lines that end in any way."""
    ends = (found.end() for found in re.finditer(rb"\r\n?|\n", content))
    return next(islice(ends, min(lines - 1, len(content)), None), len(content)) if lines else 0


def after_lines(content: bytes, lines: int, start: int = 0) -> int:
    """Return the position after so many lines, or the end."""
    for _ in range(lines):
        if not (start := content.find(b"\n", start) + 1):
            return len(content)
    return start


def _first_line(content: bytes) -> int:
    start = after_lines(content, options.skip_rows() or 0)
    return re.compile(rb"(?:[ \t]*+\n)*+").match(content, start).end()  # type: ignore[union-attr]


def _layout(content: bytes, source: object, header: bool | None) -> Dialect:
    """Find the delimiter, the width and the header from the first rows."""
    skipped, given = options.skip_rows(), options.delimiter()
    given = given or delimiters.declared_delimiter(content[:_SAMPLE_BYTES].decode(errors="ignore"))
    start = _first_line(content)
    above, sample = content.count(b"\n", 0, start), content[start:].decode(errors="ignore")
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
    only: Sequence[int] | None = None,
    use_threads: bool = True,
) -> list[Any]:
    """Return the columns as Arrow text, by Arrow's parser unless the file needs more care."""
    names = [str(number) for number in range(layout.width)]
    only = range(layout.width) if only is None else only
    body = memoryview(content)[after_lines(content, layout.title_lines) :]
    quoted = b'"' in content
    if layout.delimiter != " " and not (quoted and _has_odd_quotes(content, layout.delimiter)):
        # The slower parser accepts more, and can name the line.
        with suppress(pa.ArrowInvalid):
            return pyarrow.csv.read_csv(
                pa.py_buffer(body),
                pyarrow.csv.ReadOptions(
                    column_names=names,
                    block_size=max(1 << 20, layout.width << 12),
                    use_threads=use_threads,
                ),
                pyarrow.csv.ParseOptions(delimiter=layout.delimiter, newlines_in_values=quoted),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    include_columns=[names[number] for number in only],
                ),
            ).columns
    rows = _checked_rows(str(body, "utf-8"), layout, source, lines_above)
    pieces: list[list[Any]] = [[] for _ in names]
    while batch := list(islice(rows, max(100, 1_000_000 // layout.width))):
        for column, cells in zip(pieces, zip(*batch, strict=False), strict=False):
            column.append(pa.array(cells, pa.string()))
    return [pa.chunked_array(pieces[number], pa.string()) for number in only]


def _has_odd_quotes(content: bytes, delimiter: str) -> bool:
    """Tell text that Arrow would misread: with a space before a quoted cell, or a quote open."""
    starts = re.escape(delimiter.encode())
    is_spaced = b' "' in content and re.search(rb'[\n%s] +"' % starts, b"\n" + content)
    return bool(is_spaced or content.count(b'"') % 2 or ends_in_quotes(content, delimiter))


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
