"""Parquet files: by row groups on the workers, or whole once they have been measured."""

import functools
import io
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shoal._errors import InputError
from shoal.pipeline.io.compression import check_unpacked
from shoal.pipeline.io.tables.cell_types import LARGEST_EXACT
from shoal.pipeline.io.tables.files import TableFile, resumed
from shoal.pipeline.io.tables.schema import Column, Contents, Request, is_text
from shoal.pipeline.io.urls import local_path

#: A row group's pieces are large, since each is reached by decoding those above it.
_BATCHES_IN_A_PIECE = 8
_STEPS_IN_A_PIECE = 16


@dataclass(frozen=True)
class RowGroups:
    groups: range
    #: Their numbers in the file, or the range that pandas had as its index.
    rows: range
    #: The name of that range, if it has one, and so is a column.
    range_name: str | None = None
    #: For a piece of one group: how many of the group's rows are above it, and below.
    margins: tuple[int, int] = (0, 0)

    def read(self, file: TableFile, names: Mapping[str, Any]) -> pa.Table:
        stored = [name for name in names if name != self.range_name]
        with _refusing(file.url):
            table = self._stored(file, stored) if stored else pa.table({})
        return _with_range(table, self.range_name if self.range_name in names else None, self.rows)

    def _stored(self, file: TableFile, names: list[str]) -> pa.Table:
        if not any(self.margins):
            with _opened(file, _footer(file), pre_buffer=local_path(file.path) is None) as parquet:
                return parquet.read_row_groups(list(self.groups), names, use_threads=False)
        step = math.ceil(len(self.rows) / _STEPS_IN_A_PIECE)
        start = functools.partial(_Cursor, file, self.groups[0], names, step)
        with resumed((file, self.groups, names), start, is_last=not self.margins[1]) as cursor:
            return cursor.read(self.margins[0], len(self.rows))


class _Cursor:
    """Reads one row group a few pages at a time."""

    def __init__(self, file: TableFile, group: int, names: list[str], step: int) -> None:
        self._stack = ExitStack()
        parquet = self._stack.enter_context(_opened(file, _footer(file), buffer_size=1 << 20))
        self._from_start = functools.partial(
            parquet.iter_batches, step, [group], names, use_threads=False
        )
        self._batches, self._row, self._rest = self._from_start(), 0, None

    def read(self, start: int, rows: int) -> pa.Table:
        if start < self._row:
            self._batches, self._row, self._rest = self._from_start(), 0, None
        found = []
        while self._row < start + rows:
            batch = self._rest or next(self._batches)
            used = min(len(batch), start + rows - self._row)
            if self._row + used > start:
                found.append(batch[max(0, start - self._row) : used])
            self._row, self._rest = self._row + used, batch[used:]
        return pa.Table.from_batches(found)

    def close(self) -> None:
        self._stack.close()


def outline(file: TableFile, request: Request) -> tuple[Contents, list[str]]:
    """Return what a file's footer says, and the columns of which it does not say enough."""
    with _refusing(file.url):
        footer = _footer(file)
        schema = footer.schema.to_arrow_schema()
        contents, rows, range_name = _empty_contents(schema, footer.num_rows, request, file.url)
        groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
        ends = pairwise(accumulate(map(_leaf_count, schema.types), initial=0))
        sizes, unknown = np.zeros(len(groups)), []
        for own, (first, stop) in zip(schema, ends, strict=True):
            if own.name not in contents.columns:
                continue
            for leaf in range(first, stop):
                chunks = [group.column(leaf) for group in groups]
                sizes += [_size_in_memory(chunk) for chunk in chunks]
            column = contents.columns[own.name]
            told = (
                column._replace(has_values=bool(rows))
                if own.type.num_fields
                else _told(column, chunks)
            )
            contents.columns[own.name] = told or column
            unknown += [own.name] * (told is None)
    pieces = _pieces(
        [group.num_rows for group in groups], sizes.tolist(), rows, request.batch_bytes
    )
    return replace(contents, pieces=[replace(x, range_name=range_name) for x in pieces]), unknown


def survey(
    file: TableFile, search: tuple[RowGroups, list[str]], request: Request
) -> list[dict[str, Column]]:
    """Return what the footer does not say of some columns."""
    piece, names = search
    table = piece.read(file, dict.fromkeys(names))
    return [{name: _seen(Column(table[name].type, False), table[name]) for name in names}]


def settle(file: TableFile, surveys: list[dict[str, Column]], request: Request) -> Contents:
    contents, unknown = outline(file, request)
    for name in unknown:
        seen = [own[name] for own in surveys]
        contents.columns[name] = contents.columns[name]._replace(
            has_values=any(x.has_values for x in seen),
            has_gaps=any(x.has_gaps for x in seen),
            long=frozenset().union(*(x.long for x in seen)),
            categories=_distinct([own for x in seen for own in x.categories]),
        )
    return contents


def read_whole(content: bytes, source: object) -> tuple[Contents, pa.Table, range]:
    """Return what a file holds, its columns, and its rows' numbers."""
    import pyarrow.parquet as pq

    with _refusing(source):
        details = pq.read_metadata(io.BytesIO(content))
        groups = [details.row_group(number) for number in range(details.num_row_groups)]
        parts = [group.column(n) for group in groups for n in range(group.num_columns)]
        # A run of equal values takes a few bytes, however long it is.
        size = sum(max(part.total_uncompressed_size, part.num_values) for part in parts)
        check_unpacked(max(size, details.num_rows), len(content), source)
        # And a text is stored once, however many rows repeat it.
        texts = {part.path_in_schema for part in parts if part.physical_type == "BYTE_ARRAY"}
        if names := sorted(texts & set(details.schema.to_arrow_schema().names)):
            coded = pq.ParquetFile(io.BytesIO(content), read_dictionary=names).read(names)
            pieces = (piece for column in coded.columns for piece in column.chunks)
            check_unpacked(sum(map(_spelled_out_size, pieces)), len(content), source)
        table = pq.read_table(io.BytesIO(content))
        contents, rows, range_name = _empty_contents(table.schema, len(table), Request(), source)
        for name in table.column_names:
            contents.columns[name] = _seen(contents.columns[name], table[name])
        return contents, _with_range(table, range_name, rows), rows


@contextmanager
def _refusing(source: object) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, TypeError, LookupError) as error:
        if getattr(error, "errno", None) or isinstance(error, MemoryError):  # Worth a retry.
            raise
        raise InputError(f"Cannot read {source} as Parquet: {error}") from None


@contextmanager
def _opened(file: TableFile, footer: Any = None, **reading: Any) -> Iterator[Any]:
    import pyarrow.parquet as pq

    if file.is_stream:
        source = pa.BufferReader(file.content())
    else:
        source = file.open() if local_path(file.path) is None else pa.OSFile(file.path)
    with closing(source):
        yield pq.ParquetFile(source, metadata=footer, **{"pre_buffer": False, **reading})


@functools.lru_cache(4)
def _footer(file: TableFile) -> Any:
    with _opened(file) as parquet:
        return parquet.metadata


def _empty_contents(
    schema: pa.Schema, count: int, request: Request, source: object
) -> tuple[Contents, range, str | None]:
    """Return columns of which only the type is known, the rows' numbers, and their name."""
    names, noted = schema.names, schema.pandas_metadata or {}
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InputError(f"{source} has two columns named {repeated!r}. Rename one.")
    levels = noted.get("index_columns", [])
    index = tuple(level for level in levels if level in names)
    notes = {note.get("field_name", note["name"]): note for note in noted.get("columns", [])}
    columns = {}
    for name in dict.fromkeys([*request.chosen(names), *index]):
        own = schema.field(name).type
        is_spelled = is_text(getattr(own, "value_type", own)) and not own.num_fields
        spelling = is_spelled or pa.types.is_integer(own)
        columns[name] = Column(own, False, has_spelling=spelling, note=notes.get(name))
    rows, range_name = range(count), None
    for level in levels:
        if (
            isinstance(level, dict)
            and len(own := range(level["start"], level["stop"], level["step"])) == count
        ):
            rows = own
            if level["name"] is not None and str(level["name"]) not in names:
                range_name = str(level["name"])
                names, index = [*names, range_name], (range_name,)
                columns[range_name] = Column(pa.int64())
    return Contents(names, columns, (), index, noted.get("column_indexes", [])), rows, range_name


def _with_range(table: pa.Table, name: str | None, rows: range) -> pa.Table:
    if name is None:
        return table
    columns = dict(zip(table.column_names, table.columns, strict=True))
    return pa.table(columns | {name: np.arange(rows.start, rows.stop, rows.step)})


def _told(column: Column, chunks: list[Any]) -> Column | None:
    """Return a flat column as its statistics describe it, or None if they leave a doubt."""
    known = [chunk.statistics for chunk in chunks if chunk.num_values]
    if known and pa.types.is_dictionary(column.type):
        return None
    if not all(own is not None and own.has_null_count for own in known):
        has_no_gap_value = pa.types.is_integer(column.type) or column.type == pa.bool_()
        return None if has_no_gap_value else column._replace(has_values=column.type != pa.null())
    is_integer = pa.types.is_integer(column.type)
    ends = [end for own in known if is_integer and own.has_min_max for end in (own.min, own.max)]
    gaps, rows = sum(own.null_count for own in known), sum(chunk.num_values for chunk in chunks)
    return column._replace(has_values=gaps < rows, has_gaps=gaps > 0, long=_long(ends))


def _seen(column: Column, values: pa.ChunkedArray) -> Column:
    is_coded, is_integer = pa.types.is_dictionary(values.type), pa.types.is_integer(values.type)
    return column._replace(
        has_values=values.null_count < len(values),
        has_gaps=values.null_count > 0,
        long=_long(pc.min_max(values).as_py().values() if is_integer else []),
        categories=_distinct([chunk.dictionary for chunk in values.chunks if is_coded]),
    )


def _long(ends: Any) -> frozenset[tuple[str, ...]]:
    return frozenset(() for end in ends if abs(end or 0) > LARGEST_EXACT)


def _distinct(lists: list[pa.Array]) -> tuple[pa.Array, ...]:
    return tuple(own for n, own in enumerate(lists) if not (n and own.equals(lists[n - 1])))


def _leaf_count(own: pa.DataType) -> int:
    own = getattr(own, "storage_type", own)
    return sum(_leaf_count(own.field(n).type) for n in range(own.num_fields)) or 1


def _size_in_memory(chunk: Any) -> int:
    width = 8
    # A text is stored once, however many rows repeat it. The least and the greatest are a sample.
    if chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page:
        known = chunk.statistics
        if known is not None and known.has_min_max:
            width += (len(known.min_raw) + len(known.max_raw)) // 2
        elif chunk.num_values:  # Writers leave out those of several kilobytes.
            width += min(4096, chunk.total_uncompressed_size) if known and known.num_values else 0
    return max(chunk.total_uncompressed_size, width * chunk.num_values)


def _pieces(
    counts: Sequence[int], sizes: Sequence[float], rows: range, most: int
) -> list[RowGroups]:
    """Join small row groups, and cut huge ones."""
    starts, pieces, first, held = [0, *accumulate(counts)], [], 0, 0.0
    for number, (count, size) in enumerate(zip(counts, sizes, strict=True)):
        held += size
        if number + 1 < len(counts) and held + sizes[number + 1] <= most:
            continue
        own, groups = rows[starts[first] : starts[number + 1]], range(first, number + 1)
        cuts = max(1, min(count, math.ceil(held / (most * _BATCHES_IN_A_PIECE))))
        for a, b in pairwise(len(own) * n // cuts for n in range(cuts + 1)):
            pieces.append(RowGroups(groups, own[a:b], margins=(a, len(own) - b)))
        first, held = number + 1, 0.0
    return [piece for piece in pieces if piece.rows]


def _spelled_out_size(piece: Any) -> int:
    if not pa.types.is_dictionary(piece.type):
        return piece.nbytes
    return pc.sum(pc.binary_length(piece.dictionary).take(piece.indices), min_count=0).as_py()
