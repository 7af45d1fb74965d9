"""JSON Lines, a range at a time, with the steps that `delimited` has.

A column whose values have no one type is text, in which all but strings are spelled as JSON.
"""

import codecs
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from shoal._errors import InputError
from shoal.pipeline.exact import arrow
from shoal.pipeline.io import options
from shoal.pipeline.io.tables.buffers import arrow_copy
from shoal.pipeline.io.tables.cell_types import LARGEST_EXACT, TEXT
from shoal.pipeline.io.tables.contents import Column, Contents, Request, is_text
from shoal.pipeline.io.tables.files import TableFile
from shoal.pipeline.io.tables.ranges import find_ranges, read_range
from shoal.pipeline.io.tables.unify import widest
from shoal.pipeline.io.text import is_utf8, recoded_from

_Path = tuple[str, ...]
#: Python's writer has NaN for a missing value.
_decode = json.JSONDecoder(
    parse_constant=lambda word: None if word == "NaN" else float(word)
).decode


class Survey(NamedTuple):
    start: int
    stop: int
    lines: int
    rows: int = 0
    #: None if it has a bad line, whose number only the ranges above it can tell.
    columns: dict[str, Column] | None = None


@dataclass(frozen=True)
class Lines:
    start: int
    stop: int
    rows: range
    types: dict[str, pa.DataType]
    is_last: bool

    def read(self, file: TableFile, types: Mapping[str, pa.DataType]) -> pa.Table:
        lines = read_range(file, self.start, self.stop, is_last=self.is_last)
        return parse(lines, self.types, types, file.url)


def survey(file: TableFile, number: int, request: Request) -> list[Survey]:
    found: list[Survey] = []
    for start, lines in find_ranges(file, number, request.batch_bytes, 0, None):
        own = Survey(start, start + len(lines), lines.count(b"\n"))
        try:
            rows, columns = find_columns(lines, file.url)
        except InputError:
            return [*found, own]
        found.append(own._replace(rows=rows, columns=columns))
    return found


def settle(file: TableFile, surveys: list[Survey], request: Request) -> Contents:
    found: dict[str, dict[str, Column]] = {}
    lines, surveys = 0, [own for own in surveys if own.rows or own.lines or own.columns is None]
    for own in surveys:
        if own.columns is None:
            find_columns(read_range(file, own.start, own.stop, is_last=True), file.url, lines)
        for name, column in (own.columns or {}).items():
            found.setdefault(name, {})[str(own.start)] = column
        lines += own.lines
    surveys = [own for own in surveys if own.rows]
    columns = {name: _merged(found[name], len(surveys)) for name in request.chosen(list(found))}
    types = {name: column.type for name, column in columns.items()}
    starts = [0, *accumulate(own.rows for own in surveys)]
    pieces = [
        Lines(own.start, own.stop, range(start, stop), types, own is surveys[-1])
        for own, start, stop in zip(surveys, starts, starts[1:], strict=False)
    ]
    return Contents(list(found), columns, pieces)


def find_columns(lines: bytes, source: object, above: int = 0) -> tuple[int, dict[str, Column]]:
    """Return how many rows some lines hold, and in which columns."""
    lines = _as_utf8(lines, source)
    with suppress(pa.ArrowException):
        table = _by_arrow(lines)
        # A float so large may be an integer that Arrow has rounded.
        if not any(list(_large(column, pa.types.is_floating)) for column in table.columns):
            return len(table), dict(
                zip(table.column_names, map(_described, table.columns), strict=True)
            )
    rows = list(_objects(lines, source, above))
    names = dict.fromkeys(name for row in rows for name in row)
    return len(rows), {name: _of_values([row.get(name) for row in rows]) for name in names}


def parse(
    lines: bytes, own: Mapping[str, pa.DataType], types: Mapping[str, pa.DataType], source: object
) -> pa.Table:
    """Return some columns of a file whose `own` types are known, ready to be cast to `types`."""
    lines = _as_utf8(lines, source)
    schema = pa.schema(
        {x: to if is_text(to) or to.num_fields else own[x] for x, to in types.items()}
    )
    with suppress(pa.ArrowException):
        return _by_arrow(lines, schema)
    rows, columns = list(_objects(lines, source)), []
    for name, to in zip(schema.names, schema.types, strict=True):
        values = [row.get(name) for row in rows]
        try:
            columns.append(pa.array(map(_spelled, values) if is_text(to) else values, to))
        except arrow.REFUSALS as error:
            raise InputError(f"Cannot read {source}, column {name!r}: {error}") from None
    return pa.table(columns, schema=schema)


def _as_utf8(lines: bytes, source: object) -> bytes:
    encoding = "utf-8" if is_utf8(lines) else options.encoding() or "utf-8"
    return recoded_from(encoding, lines, source).removeprefix(codecs.BOM_UTF8)


def _by_arrow(lines: bytes, schema: pa.Schema | None = None) -> pa.Table:
    import pyarrow.json

    # Arrow would take any bytes for text, and a line that says null for a row.
    if not (is_utf8(lines) and lines[:1000].lstrip().startswith(b"{")) or b"\nnull" in lines:
        raise pa.ArrowInvalid("it is not all objects in UTF-8")
    return pyarrow.json.read_json(
        arrow_copy(lines),
        pyarrow.json.ReadOptions(use_threads=False, block_size=min(len(lines) + 1, 2**31 - 1)),
        pyarrow.json.ParseOptions(
            schema, unexpected_field_behavior="ignore" if schema else "infer"
        ),
    )


def _objects(lines: bytes, source: object, above: int = 0) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(lines.splitlines(), above + 1):
        try:
            if line.strip():
                if not isinstance(row := _decode(line.decode()), dict):
                    raise ValueError(f"it holds {line.decode().strip()[:40]}")
                yield row
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", error)
            raise InputError(
                f"{source}, line {number}: it is not one JSON object in UTF-8 ({reason}). JSON "
                "Lines has a whole object on each line."
            ) from None


def _of_values(values: list[Any]) -> Column:
    with suppress(*arrow.REFUSALS):
        column = _described(pa.chunked_array([arrow.from_cells(values)]))
        if all(leaf != pa.uint64() for _, leaf in arrow.leaves(column.type)):
            return column
    return Column(TEXT)


def _described(column: pa.ChunkedArray) -> Column:
    long = frozenset(_large(column, pa.types.is_integer))
    has_values = column.null_count < len(column)
    return Column(_without_times(column.type), has_values, column.null_count > 0, long)


def _merged(parts: dict[str, Column], count: int) -> Column:
    valued = {start: column for start, column in parts.items() if column.has_values}
    has_gaps = len(parts) < count or any(column.has_gaps for column in parts.values())
    long = frozenset().union(*(column.long for column in parts.values()))
    return Column(widest("", valued) if valued else pa.null(), bool(valued), has_gaps, long)


def _without_times(own: pa.DataType) -> pa.DataType:
    """Arrow makes times of strings, but only in the parts where all of them look like one."""
    if pa.types.is_struct(own):
        return pa.struct([(field.name, _without_times(field.type)) for field in own])
    if pa.types.is_list(own):
        return pa.list_(_without_times(own.value_type))
    return TEXT if pa.types.is_timestamp(own) or is_text(own) else own


def _large(column: Any, is_kind: Any, path: _Path = ()) -> Iterator[_Path]:
    """Yield the places in a column at which some number of a kind is too large for a float."""
    if pa.types.is_struct(column.type):
        for field, inner in zip(column.type, column.flatten(), strict=True):
            yield from _large(inner, is_kind, (*path, field.name))
    elif pa.types.is_list(column.type):
        yield from _large(pc.list_flatten(column), is_kind, path)
    elif is_kind(column.type):
        ends = pc.min_max(column).as_py().values()
        if any(abs(end or 0) >= LARGEST_EXACT + pa.types.is_integer(column.type) for end in ends):
            yield path


def _spelled(value: Any) -> str | None:
    return value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False)
