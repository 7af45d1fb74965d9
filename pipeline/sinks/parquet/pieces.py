"""Rows and small tables, in two passes: staged as they come, and then cut into files.

Where a piece ends depends on the chunks. Where a file ends depends on the rows alone.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shoal.pipeline import exact
from shoal.pipeline.exact.frames import level_types
from shoal.pipeline.exact.plain import column_types, has_labels
from shoal.pipeline.exact.rows import Rows, Table, tables_in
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
        kinds, numbers = _by_kind([x for x, length in zip(tables, lengths, strict=True) if length])
        laid, layouts = zip(*(laid_out(_joined(alike)) for alike in kinds), strict=True)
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
    source, tables = pa.BufferReader(folder.read(File(folder.staging, key, 0))), []
    while source.tell() < source.size():
        tables.append(pa.ipc.open_stream(source).read_all())
    *kinds, sources = tables
    whole = pa.concat_tables(conformed(table, layout) for table in kinds)
    if len(kinds) == 1:
        return whole
    return whole.take(np.argsort(np.argsort(sources["kind"].to_numpy(), kind="stable")))


class _Categoricals:
    """Numbers their types. To pandas, categories in another order are the same."""

    def __init__(self) -> None:
        self._by_id: dict[int, tuple[Any, int]] = {}
        self._numbers: dict[Any, int] = {}

    def number_of(self, dtype: pd.CategoricalDtype) -> tuple[int, bool]:
        categories = dtype.categories
        if id(categories) not in self._by_id:
            content = categories.dtype, tuple(categories.tolist())
            number = self._numbers.setdefault(content, len(self._numbers))
            self._by_id[id(categories)] = categories, number
        return self._by_id[id(categories)][1], dtype.ordered


def _by_kind(tables: list[Table]) -> tuple[list[list[Table]], list[int]]:
    """Gather the tables that can be joined as they are, and return each one's number too."""
    kinds: dict[Any, tuple[int, list[Table]]] = {}
    numbers, categoricals = [], _Categoricals()
    for table in tables:
        number, alike = kinds.setdefault(_kind_of(table, categoricals), (len(kinds), []))
        alike.append(table)
        numbers.append(number)
    return [alike for _, alike in kinds.values()], numbers


def _kind_of(table: Table, categoricals: _Categoricals) -> Any:
    if not isinstance(table, pd.DataFrame):
        return table.schema if isinstance(table, pa.Table) else id(table)
    index, labels = table.index, table.columns
    types, names = column_types(table), None
    if has_labels(index):
        types, names = types + level_types(index), tuple(index.names)
    types = [categoricals.number_of(x) if type(x) is pd.CategoricalDtype else x for x in types]
    return tuple(labels.tolist()), tuple(labels.names), names, *types


def _joined(alike: list[Any]) -> Table:
    if len(alike) == 1:
        return alike[0]
    if isinstance(alike[0], pa.Table):
        return pa.concat_tables(alike)
    frame = pd.concat(alike, ignore_index=True)
    if has_labels(alike[0].index):
        frame.index = exact.append([table.index for table in alike])
    return frame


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
