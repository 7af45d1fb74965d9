"""Delimited text and workbooks, a range at a time.

The workers `survey` the ranges, `settle` joins a file's surveys, and then each `Rows` can be read.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, takewhile
from typing import Any, NamedTuple

import pyarrow as pa

from shoal._errors import InputError
from shoal.pipeline.io import options
from shoal.pipeline.io.tables import cell_types, csv
from shoal.pipeline.io.tables.cell_types import TEXT, Example, Spelling, examples_of
from shoal.pipeline.io.tables.contents import Column, Contents, Request, is_text
from shoal.pipeline.io.tables.extra_rows import MARGIN_ROWS, Row, footer, may_be_footer, rows_of
from shoal.pipeline.io.tables.files import TableFile
from shoal.pipeline.io.tables.head import (
    Head,
    count_lines,
    likely_encoding,
    read_head,
    read_sheet,
)
from shoal.pipeline.io.tables.numbers import bad_cell, to_times
from shoal.pipeline.io.tables.ranges import find_ranges, read_range, search_count
from shoal.pipeline.io.text import encoding_clue, encoding_of, recoded_from


class Range(NamedTuple):
    start: int = 0
    stop: int = 0
    #: Whether Arrow's parser alone gives its cells.
    is_plain: bool = False


class Survey(NamedTuple):
    """What one range holds."""

    head: Head
    place: Range
    #: None if it has a bad line, whose number only the ranges above it can tell.
    rows: int | None = None
    are_filled: Sequence[bool] = ()
    #: By the column's number, of all rows but the ending.
    examples: Mapping[int, list[Example]] = {}
    #: Its last rows, if they would be left out at the file's end.
    ending: Sequence[Row] = ()
    lines: int = 0
    #: What it was read as, unless it is ASCII, and its `encoding_clue`.
    encoding: str | None = None
    clue: bytes = b""


@dataclass(frozen=True)
class Rows:
    head: Head
    place: Range
    #: Their numbers in the file's table.
    rows: range
    #: Each column's number, and how it is written.
    spellings: dict[str, tuple[int, Spelling]]
    is_last: bool

    def read(self, file: TableFile, types: Mapping[str, pa.DataType]) -> pa.Table:
        parsed = {}
        for name, to in types.items():
            number, own = self.spellings[name]
            is_number = not (is_text(to) or own.convention or own.type == pa.null())
            parsed[number] = own.type if is_number else pa.string()
        cells = _cells(file, self.head, self.place, parsed, self.is_last)
        columns = {name: x[: len(self.rows)] for name, x in zip(types, cells, strict=True)}
        return pa.table({x: self._typed(columns[x], x, types[x], file.url) for x in types})

    def _typed(self, cells: Any, name: str, to: pa.DataType, source: str) -> Any:
        spelling = self.spellings[name][1]
        if not pa.types.is_timestamp(spelling.type):
            return cells if is_text(to) else cell_types.typed(cells, spelling)
        with options.using({"date-order": spelling.convention}):
            return pa.array(to_times(cells.to_pandas().rename(name), source, self.rows.start))


def names_in(file: TableFile, request: Request) -> list[str]:
    head = read_head(file, request.header)
    return [head.header.name_of(number) for number in range(head.width)]


def survey(
    file: TableFile, number: int, request: Request, encoding: str | None = None
) -> list[Survey]:
    if file.format == "workbook":
        head, columns = read_sheet(file, request.header)
        return [_surveyed(Survey(head, Range()), columns, request)]
    head, found = read_head(file, request.header, encoding), list[Survey]()
    for start, rows in find_ranges(file, number, request.batch_bytes, head.start, head.separator):
        own = Survey(head, Range(start, start + len(rows)), lines=count_lines(rows))
        if not rows.isascii():
            own = own._replace(encoding=likely_encoding(rows), clue=encoding_clue(rows))
        try:
            columns, is_plain = head.columns(rows, file.url)
        except InputError:
            return [*found, own]
        own = own._replace(place=own.place._replace(is_plain=is_plain))
        found.append(_surveyed(own, columns, request))
    return found or [_surveyed(Survey(head, Range()), head.columns(b"", file.url)[0], request)]


def settle(file: TableFile, surveys: list[Survey], request: Request) -> Contents:
    surveys = _in_one_encoding(file, surveys, request) if surveys[0].head.dialect else surveys
    head, lines = surveys[0].head, surveys[0].head.lines
    for own in surveys:
        if own.rows is None:
            head.columns(read_range(file, *own.place[:2], is_last=True), file.url, lines)
        lines += own.lines
    are_filled = list(map(any, zip(*(own.are_filled for own in surveys), strict=True)))
    names = head.header.names(are_filled, file.url)
    starts = [0, *accumulate(own.rows or 0 for own in surveys)]
    left_out, remarks = _footer(file, surveys, list(names), starts[-1])
    rows = starts[-1] - left_out
    chosen, spellings = request.chosen(list(names.values())), {}
    for number, name in names.items():
        if name in chosen:
            examples = list(_examples(surveys, number, chosen[name], rows))
            spelling = cell_types.spelling_of(examples, head.header.decimal_hint, chosen[name])
            spellings[name] = number, spelling
    pieces = [
        Rows(head, own.place, range(start, min(stop, rows)), spellings, stop >= rows)
        for own, start, stop in zip(surveys, starts, starts[1:], strict=False)
        if start < min(stop, rows)
    ]
    columns = {name: _column(x, name, file.url) for name, (_, x) in spellings.items()}
    return Contents(list(names.values()), columns, pieces, remarks=[*head.header.remarks, *remarks])


def _surveyed(own: Survey, columns: list[Any], request: Request) -> Survey:
    rows, ending = len(columns[0]), []
    if rows and may_be_footer(rows_of(columns, rows - 1, rows)[0]):
        last = rows_of(columns, max(0, rows - MARGIN_ROWS), rows)
        ending = list(takewhile(may_be_footer, reversed(last)))[::-1]
    names = [own.head.header.name_of(number) for number in range(len(columns))]
    chosen = request.chosen(names)
    return own._replace(
        rows=rows,
        are_filled=[column.null_count < rows for column in columns],
        examples={
            number: examples_of(columns[number][: rows - len(ending)], chosen[name])
            for number, name in enumerate(names)
            if name in chosen
        },
        ending=ending,
    )


def _in_one_encoding(file: TableFile, surveys: list[Survey], request: Request) -> list[Survey]:
    """Return surveys whose head has the encoding that the whole file has."""
    top = read_range(file, 0, surveys[0].head.start, is_last=True)
    clues = [top, *(own.clue for own in surveys)]
    encoding = encoding_of(b" ".join(clues), file.url)
    guesses = {own.encoding for own in surveys} | {None if top.isascii() else likely_encoding(top)}
    if guesses <= {None, encoding}:
        head = surveys[0].head if top.isascii() else read_head(file, request.header, encoding)
        return [own._replace(head=head._replace(encoding=encoding)) for own in surveys]
    searches = range(search_count(file, request.batch_bytes))
    return [own for number in searches for own in survey(file, number, request, encoding)]


def _footer(
    file: TableFile, surveys: list[Survey], kept: list[int], rows: int
) -> tuple[int, list[str]]:
    head, ending = surveys[0].head, list[Row]()
    for own in reversed(surveys):
        ending[:0] = [[row[number] for number in kept] for row in own.ending]
        if len(own.ending) != own.rows:
            break

    @functools.lru_cache(1)
    def cells(place: Range) -> list[Any]:
        types = dict.fromkeys(kept, pa.string())
        return _cells(file, head, place, types, is_last=place == surveys[-1].place)

    def total_of(column: int, row: int) -> tuple[float, float] | None:
        def pieces() -> Iterator[Any]:
            return (cells(own.place)[column] for own in surveys)

        return cell_types.total_at(pieces, row, head.header.decimal_hint)

    return footer(ending, rows, total_of)


def _examples(
    surveys: list[Survey], number: int, asked: pa.DataType | None, rows: int
) -> Iterator[Example]:
    """Yield the examples of a column's first `rows`."""
    start = 0
    for own in surveys:
        yield from ((start + row, cell) for row, cell in own.examples[number])
        start += own.rows or 0
        first = start - len(own.ending)
        if ending := [row[number] or None for row in own.ending[: max(0, rows - first)]]:
            yield from ((first + row, x) for row, x in examples_of(pa.array(ending, TEXT), asked))


def _column(spelling: Spelling, name: str, source: str) -> Column:
    problem = spelling.problem and str(bad_cell(source, name, *spelling.problem))
    long = frozenset([()] if spelling.is_long else [])
    has_values = spelling.type != pa.null()
    gaps, forms = spelling.has_gaps, spelling.forms
    return Column(spelling.type, has_values, gaps, long, problem=problem, forms=forms)


def _cells(
    file: TableFile, head: Head, place: Range, types: dict[int, pa.DataType], is_last: bool
) -> list[Any]:
    """Return some columns as text or, where that is quicker, in their `types` already."""
    if head.dialect is None:
        columns = read_sheet(file, head.header.cells is not None)[1]
    else:
        rows = read_range(file, place.start, place.stop, is_last=is_last)
        text = recoded_from(head.encoding or "utf-8", rows, file.url) if place.is_plain else None
        if text and (found := csv.read_plain(text, head.dialect, types)):
            return found
        columns, _ = head.columns(rows, file.url)
    return [columns[number] for number in types]
