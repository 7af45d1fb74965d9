"""Rows and small tables, in two passes: staged as they come, and then cut into files.

Where a piece ends depends on the chunks. Where a file ends depends on the rows alone.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shoal.pipeline.exact.kinds import by_kind, joined
from shoal.pipeline.exact.rows import Rows, tables_in
from shoal.pipeline.io.tables.buffers import arrow_copy
from shoal.pipeline.io.tables.write_layout import Layout, conformed, laid_out
from shoal.pipeline.io.tables.write_parquet import encoded
from shoal.pipeline.sinks.parquet import hive
from shoal.pipeline.sinks.parquet.folder import File, ParquetFolder

_PIECE_BYTES = 32 << 20
_FILE_BYTES = 64 << 20

#: Some of a piece's rows: its key, and where they start and stop.
Span = tuple[str, int, int]


class Staged(NamedTuple):
    """What became of some consecutive results."""

    #: Each piece's key and rows.
    pieces: list[tuple[str, int]]
    layouts: tuple[Layout, ...]
    #: The bytes in texts and lists, which the types do not tell.
    nbytes: int = 0


def stage(results: list[Any], *, folder: ParquetFolder, are_batches: bool) -> Staged:
    """A piece is an Arrow stream for each kind of table, and then one with each row's kind."""
    with folder.converting():
        tables = list(tables_in(results, are_batches=are_batches))
        lengths = [len(next(iter(x.values()))) if type(x) is Rows else len(x) for x in tables]
        if not any(lengths):
            return Staged([], tuple(laid_out(table)[1] for table in tables[:1]))
        kinds, numbers = by_kind([x for x, length in zip(tables, lengths, strict=True) if length])
        laid, layouts = zip(*(laid_out(joined(alike)) for alike in kinds), strict=True)
    sources = np.repeat(np.array(numbers, np.int32), list(filter(None, lengths)))
    count = min(1 + sum(table.nbytes for table in laid) // _PIECE_BYTES, len(sources))
    pieces, starts = [], np.zeros(len(laid), int)
    for own in np.array_split(sources, count):
        sink, counts = pa.BufferOutputStream(), np.bincount(own, minlength=len(laid))
        slices = [laid[n].slice(starts[n], counts[n]) for n in counts.nonzero()[0]]
        for table in [*slices, pa.table({"kind": own if len(slices) > 1 else own[:0]})]:
            with pa.ipc.new_stream(sink, table.schema) as stream:
                stream.write_table(table)
        pieces.append((folder.stage(sink.getvalue()), len(own)))
        starts += counts
    nbytes = sum(_varying_bytes(x) for table in laid for y in table.columns for x in y.chunks)
    return Staged(pieces, layouts, nbytes)


def cut(staged: list[Staged], layout: Layout) -> list[list[Span]]:
    """Return the rows of each file."""
    pieces = [piece for each in staged for piece in each.pieces]
    rows = sum(count for _, count in pieces)
    row_bytes = 8 * len((*layout.columns, *layout.levels)) + sum(x.nbytes for x in staged) // rows
    most = max(_FILE_BYTES // row_bytes, 1)
    files: list[list[Span]] = [[] for _ in range(0, rows, most)]
    first = 0
    for key, count in pieces:
        for start, stop in pairwise([0, *range(most - first % most, count, most), count]):
            files[(first + start) // most].append((key, start, stop))
        first += count
    return files


def write_file(
    spans: list[Span], *, folder: ParquetFolder, layout: Layout, by: list[Any]
) -> list[tuple[str, str]]:
    """Stage one file, or one for each of `by`'s values, and return their folders and keys."""
    with folder.converting():
        table = pa.concat_tables(
            _loaded(folder, key, layout).slice(start, stop - start) for key, start, stop in spans
        )
        shares = hive.split(table, layout, by) if by else [("", table)]
        return [(name, folder.stage(encoded(share))) for name, share in shares]


def _loaded(folder: ParquetFolder, key: str, layout: Layout) -> pa.Table:
    source, tables = pa.BufferReader(arrow_copy(folder.read(File(folder.staging, key, 0)))), []
    while source.tell() < source.size():
        tables.append(pa.ipc.open_stream(source).read_all())
    *kinds, sources = tables
    whole = pa.concat_tables(conformed(table, layout) for table in kinds)
    if len(kinds) == 1:
        return whole
    return whole.take(np.argsort(np.argsort(sources["kind"].to_numpy(), kind="stable")))


def _varying_bytes(array: pa.Array) -> int:
    """Arrow's own count includes buffers, and so depends on how the rows are divided."""
    own = array.type
    if pa.types.is_dictionary(own):
        return 0
    if pa.types.is_struct(own):
        return sum(map(_varying_bytes, array.flatten()))
    if isinstance(own, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return 8 * len(members := array.flatten()) + _varying_bytes(members)
    if own in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return int(pc.sum(pc.binary_length(array), min_count=0).as_py())
    return 0
