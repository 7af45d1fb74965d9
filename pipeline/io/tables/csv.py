"""From delimited text to columns of text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from shoal._errors import InputError
from shoal.pipeline.io import options
from shoal.pipeline.io.tables.extra_rows import count_titles, is_note
from shoal.pipeline.io.text import recoded, with_line_feeds

_MOST_COLUMNS = 200_000
_DELIMITERS = ("\t", ";", ",", "|", " ")
_SAMPLE_ROWS, _SAMPLE_BYTES, _MOST_SAMPLE_BYTES = 200, 1 << 17, 1 << 23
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


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not blank, with the number of lines before it."""
    if delimiter == " ":
        text = "\n".join(line.strip(" ") for line in text.replace("\t", " ").split("\n"))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    lines_before = 0
    for row in reader:
        if any(cell.strip() for cell in row):
            yield lines_before, row
        lines_before = reader.line_num


def after_lines(content: bytes, lines: int, start: int = 0) -> int:
    """Return the position after so many lines, or the end."""
    for _ in range(lines):
        if not (start := content.find(b"\n", start) + 1):
            return len(content)
    return start


def _layout(content: bytes, source: object, header: bool | None) -> Dialect:
    """Choose the delimiter that cuts the first rows most evenly."""
    skipped, given = options.skip_rows(), options.delimiter()
    if given is None and (declared := re.match(rb'"?sep=([\t;,| ])"?[\t;,|]*\n', content)):
        given = declared[1].decode()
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
    layouts: list[tuple[tuple[float, bool, bool], Dialect]] = []
    for delimiter in [given] if given else [mark for mark in _DELIMITERS if mark in sample]:
        if not (numbered := _sample_rows(sample, delimiter)):
            continue
        rows = [row for _, row in numbered]
        # Among equally common widths the later wins, since a title comes first.
        widths = Counter(len(row) for row in reversed(rows) if not is_note(row))
        width, count = (widths.most_common(1) or [(1, 1)])[0]
        titles = 0 if skipped is not None else count_titles(rows, width)
        evenness = min(1, count / max(1, sum(not is_note(row) for row in rows[titles:])))
        # Some programs end each row with the delimiter, but not the header.
        if len(rows[titles]) == width - 1 and not any(row[-1] for row in rows[titles + 1 :]):
            width -= 1
        layout = Dialect(delimiter, width, above + numbered[titles][0])
        if given:
            return layout
        # Words in a single column are often as many in each row.
        plain_top = all(row[0].startswith("#") for row in rows[:titles])
        if width > 1 and (delimiter != " " or (evenness == 1 and plain_top and not layouts)):
            # A wrong delimiter may look even by taking the header for a title, or cutting quotes.
            whole = not any(cell.count('"') % 2 for row in rows for cell in row)
            layouts.append(((round(evenness, 1), evenness == 1 and not titles, whole), layout))
    if layouts:
        return max(layouts, key=lambda scored: scored[0])[1]
    return Dialect(given or ",", 1, above)


def _sample_rows(sample: str, delimiter: str) -> list[tuple[int, list[str]]]:
    rows = []
    with suppress(csv.Error):  # A cell too long for this parser: the rows before it must do.
        for numbered in islice(_rows(sample, delimiter), _SAMPLE_ROWS):
            rows.append(numbered)
    return rows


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
    rows = _rows(f"{text}\n{_END}", layout.delimiter)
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
