"""Parquet files: by row groups on the workers, or whole once they have been measured."""

import functools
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
from shoal.pipeline.io.tables.buffers import arrow_copy
from shoal.pipeline.io.tables.contents import Column, Contents, Request
from shoal.pipeline.io.tables.files import TableFile, resumed
from shoal.pipeline.io.tables.listing import Listed, schema_file
from shoal.pipeline.io.tables.parquet_columns import (
    as_seen,
    as_told,
    contents_of,
    distinct,
    leaf_count,
    size_in_memory,
)
from shoal.pipeline.io.urls import StorageOptions, local_path, open_url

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
        contents, rows, range_name = contents_of(schema, footer.num_rows, request, file.url)
        groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
        ends = pairwise(accumulate(map(leaf_count, schema.types), initial=0))
        sizes, unknown = np.zeros(len(groups)), []
        for own, (first, stop) in zip(schema, ends, strict=True):
            if own.name not in contents.columns:
                continue
            for leaf in range(first, stop):
                chunks = [group.column(leaf) for group in groups]
                sizes += [size_in_memory(chunk) for chunk in chunks]
            column = contents.columns[own.name]
            told = (
                column._replace(has_values=bool(rows))
                if own.type.num_fields
                else as_told(column, chunks)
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
    return [{name: as_seen(Column(table[name].type, False), table[name]) for name in names}]


def settle(file: TableFile, surveys: list[dict[str, Column]], request: Request) -> Contents:
    contents, unknown = outline(file, request)
    for name in unknown:
        seen = [own[name] for own in surveys]
        contents.columns[name] = contents.columns[name]._replace(
            has_values=any(x.has_values for x in seen),
            has_gaps=any(x.has_gaps for x in seen),
            long=frozenset().union(*(x.long for x in seen)),
            categories=distinct([own for x in seen for own in x.categories]),
        )
    return contents


def read_whole(content: bytes, source: object) -> tuple[Contents, pa.Table, range]:
    """Return what a file holds, its columns, and its rows' numbers."""
    import pyarrow.parquet as pq

    buffer = arrow_copy(content)
    with _refusing(source):
        details = pq.read_metadata(pa.BufferReader(buffer))
        groups = [details.row_group(number) for number in range(details.num_row_groups)]
        parts = [group.column(n) for group in groups for n in range(group.num_columns)]
        # A run of equal values takes a few bytes, however long it is.
        size = sum(max(part.total_uncompressed_size, part.num_values) for part in parts)
        check_unpacked(max(size, details.num_rows), len(content), source)
        # And a text is stored once, however many rows repeat it.
        texts = {part.path_in_schema for part in parts if part.physical_type == "BYTE_ARRAY"}
        if names := sorted(texts & set(details.schema.to_arrow_schema().names)):
            coded = pq.ParquetFile(pa.BufferReader(buffer), read_dictionary=names).read(names)
            pieces = (piece for column in coded.columns for piece in column.chunks)
            check_unpacked(sum(map(_spelled_out_size, pieces)), len(content), source)
        table = pq.read_table(pa.BufferReader(buffer))
        contents, rows, range_name = contents_of(table.schema, len(table), Request(), source)
        for name in table.column_names:
            contents.columns[name] = as_seen(contents.columns[name], table[name])
        return contents, _with_range(table, range_name, rows), rows


def declared(files: list[Listed], storage_options: StorageOptions = None) -> Contents | None:
    """Return the columns that a partitioned folder declares, among which are its keys."""
    import pyarrow.parquet as pq

    if (url := schema_file(files)) is None:
        return None
    try:
        with open_url(url, storage_options) as file:
            content = file.read()
    except FileNotFoundError:
        return None
    with _refusing(url):
        return contents_of(pq.read_schema(pa.BufferReader(content)), 0, Request(), url)[0]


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
        source = pa.BufferReader(arrow_copy(file.content()))
    else:
        source = file.open() if local_path(file.path) is None else pa.OSFile(file.path)
    with closing(source):
        yield pq.ParquetFile(source, metadata=footer, **{"pre_buffer": False, **reading})


@functools.lru_cache(4)
def _footer(file: TableFile) -> Any:
    with _opened(file) as parquet:
        return parquet.metadata


def _with_range(table: pa.Table, name: str | None, rows: range) -> pa.Table:
    if name is None:
        return table
    columns = dict(zip(table.column_names, table.columns, strict=True))
    return pa.table(columns | {name: np.arange(rows.start, rows.stop, rows.step)})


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
