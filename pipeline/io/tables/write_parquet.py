"""Encoding Parquet. The writer holds rows back until the end, since a late one may widen a type."""

from collections.abc import Callable, Iterator
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shoal._errors import InputError
from shoal.pipeline import exact
from shoal.pipeline.exact import arrow
from shoal.pipeline.exact.plain import column_types, snapshot
from shoal.pipeline.exact.rows import Rows, Table
from shoal.pipeline.io.tables.write_layout import Layout, conformed, laid_out, schema_of, unified
from shoal.pipeline.io.urls import Url

_GROUP_CELLS = 1 << 20
_GROUP_BYTES = 64 << 20
_GROUP_FRAMES = 4096  # Each takes kilobytes, however few rows it has.
_SAMPLE_ROWS = 4096

Names = list[str] | None


def encoded(table: pa.Table) -> pa.Buffer:
    """Return a file's content, which does not depend on how the table's columns are chunked."""
    import pyarrow.parquet

    table, sink = table.combine_chunks(), pa.BufferOutputStream()
    pyarrow.parquet.write_table(table, sink, use_dictionary=_with_repeats(table))
    return sink.getvalue()


def _with_repeats(table: pa.Table) -> list[str]:
    """A dictionary of values that seldom repeat makes a file larger, and far slower to write."""

    def repeats(column: pa.ChunkedArray) -> bool:
        if pa.types.is_dictionary(column.type):
            return True
        if column.type.num_fields or isinstance(column.type, pa.BaseExtensionType):
            return False
        return bool(len(pc.unique(column)) < 0.95 * len(column))

    sample = table.slice(0, _SAMPLE_ROWS)
    return [name for name in sample.column_names if repeats(sample[name])]


def _bytes_in(frame: pd.DataFrame) -> int:
    """`memory_usage` takes longer than all else that is done with a tiny frame."""
    others = (n for n, dtype in enumerate(column_types(frame)) if dtype.kind not in "biufMm")
    return 8 * frame.size + sum(frame.iloc[:, n].memory_usage(False, deep=True) for n in others)


def _numbered(width: int) -> list[str]:
    return [str(n + 1) for n in range(width)]


class ParquetWriter:
    """The groups wait in `spool`. `from_series` converts a frame's column."""

    def __init__(
        self,
        url: Url,
        file: IO[bytes],
        spool: IO[bytes],
        from_series: Callable[[pd.Series], pa.Array] = arrow.from_series,
    ) -> None:
        self._url, self._file, self._spool, self._from_series = url, file, spool, from_series
        #: The group that is being filled has one or the other.
        self._rows: list[list[Any]] = []
        self._frames: list[pd.DataFrame] = []
        self._cells = self._bytes = self._spooled_rows = 0
        self._sizes: list[int] = []
        self._layouts: dict[Layout, None] = {}

    def write(self, names: Names, cells: list[Any]) -> None:
        if self._frames:
            self._end_group(names)
        self._rows.append([snapshot(cell) for cell in cells])
        size = sum(
            len(cell) if isinstance(cell, str | bytes | list) else getattr(cell, "nbytes", 8)
            for cell in cells
        )
        self._grow(names, len(cells), size)

    def write_frame(self, names: Names, frame: pd.DataFrame) -> None:
        if self._rows:
            self._end_group(names)
        frame = frame.copy()  # A generator may fill the same frame again.
        if names is None:
            frame.columns = _numbered(frame.shape[1])
        self._frames.append(frame)
        self._grow(names, frame.size, _bytes_in(frame))

    def finish(self, names: Names) -> None:
        import pyarrow.parquet

        try:
            self._end_group(names)
            if not self._layouts:
                self._spool_group(Rows({name: [] for name in names or ()}), 0)
            layout = unified(self._layouts)
            coded = _with_repeats(conformed(next(self._groups()), layout))
            with pyarrow.parquet.ParquetWriter(
                self._file, schema_of(layout), use_dictionary=coded
            ) as writer:
                for group in self._groups():
                    writer.write_table(conformed(group, layout))
        except (pa.ArrowException, ValueError) as error:
            raise InputError(f"Cannot write {self._url}: {error}") from error

    def _grow(self, names: Names, cells: int, size: int) -> None:
        self._cells, self._bytes = self._cells + cells, self._bytes + size
        if (
            self._cells >= _GROUP_CELLS
            or self._bytes >= _GROUP_BYTES
            or len(self._frames) >= _GROUP_FRAMES
        ):
            self._end_group(names)

    def _end_group(self, names: Names) -> None:
        if self._frames:
            frame = exact.concat(self._frames, objects=True, ignore_index=True)
            self._spool_group(frame, len(frame))
        elif self._rows:
            names = names or _numbered(len(self._rows[0]))
            columns = map(list, zip(*self._rows, strict=True))
            self._spool_group(Rows(zip(names, columns, strict=True)), len(self._rows))
        self._rows, self._frames, self._cells, self._bytes = [], [], 0, 0

    def _spool_group(self, given: Table, rows: int) -> None:
        where = f" in rows {self._spooled_rows} to {self._spooled_rows + rows - 1}"
        group, layout = laid_out(given, self._from_series, where)
        self._layouts[layout], start = None, self._spool.tell()
        with pa.ipc.new_stream(self._spool, group.schema) as stream:
            stream.write_table(group)
        self._sizes.append(self._spool.tell() - start)
        self._spooled_rows += rows

    def _groups(self) -> Iterator[pa.Table]:
        self._spool.seek(0)
        for size in self._sizes:
            yield pa.ipc.open_stream(self._spool.read(size)).read_all()
