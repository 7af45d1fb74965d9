"""A Parquet writer that holds groups of rows back until the end: a late row may widen a type."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import IO, Any

import pandas as pd
import pyarrow as pa

from shoal._errors import InputError
from shoal.pipeline import exact
from shoal.pipeline.exact import arrow
from shoal.pipeline.exact.plain import by_name, snapshot
from shoal.pipeline.io.urls import Url

_GROUP_CELLS = 1 << 20
_GROUP_BYTES = 64 << 20
_GROUP_FRAMES = 4096  # Each takes kilobytes, however few rows it has.

Names = list[str] | None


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
        #: Each column's types, and whether a group has had a value of that type.
        self._types: dict[str, dict[pa.DataType, bool]] = defaultdict(dict)
        #: The columns that came in pandas' nullable types, and those that have a gap.
        self._masked: set[str] = set()
        self._with_gaps: set[str] = set()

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
        self._frames.append(frame.copy())  # A generator may fill the same frame again.
        self._grow(names, frame.size, int(frame.memory_usage(index=False, deep=True).sum()))

    def finish(self, names: Names) -> None:
        import pyarrow.parquet

        try:
            self._end_group(names)
            schema = self._schema(list(self._types) or names or [])
            with pyarrow.parquet.ParquetWriter(self._file, schema) as writer:
                for group in self._groups():
                    columns = list(map(arrow.cast, group.columns, schema.types))
                    writer.write_table(pa.table(columns, schema=schema))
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
            self._masked |= {name for name, own in frame.dtypes.items() if _is_masked(own)}
            self._spool_group(by_name(frame), self._from_series, len(frame))
        elif self._rows:
            names = names or [str(n + 1) for n in range(len(self._rows[0]))]
            columns = dict(zip(names, zip(*self._rows, strict=True), strict=True))
            self._spool_group(columns, arrow.from_cells, len(self._rows))
        self._rows, self._frames, self._cells, self._bytes = [], [], 0, 0

    def _spool_group(self, given: dict[str, Any], convert: Callable[[Any], Any], rows: int) -> None:
        columns = {}
        for name, values in given.items():
            try:
                columns[name] = column = convert(values)
            except arrow.REFUSALS as error:
                where = f"rows {self._spooled_rows} to {self._spooled_rows + rows - 1}"
                raise ValueError(f"column {name!r} has no one type in {where}: {error}") from None
            types, is_blank = self._types[name], arrow.is_blank(column)
            types[column.type] = types.get(column.type, False) or not is_blank
            if column.null_count or (is_blank and rows):
                self._with_gaps.add(name)
        group, start = pa.table(columns), self._spool.tell()
        with pa.ipc.new_stream(self._spool, group.schema) as stream:
            stream.write_table(group)
        self._sizes.append(self._spool.tell() - start)
        self._spooled_rows += rows

    def _groups(self) -> Iterator[pa.Table]:
        self._spool.seek(0)
        for size in self._sizes:
            yield pa.ipc.open_stream(self._spool.read(size)).read_all()

    def _schema(self, names: list[str]) -> pa.Schema:
        types = {name: self._type_of(name) for name in names}
        # Without pandas' own note of the type, it reads integers with a gap as floats.
        noted = {
            name: pd.array(pa.nulls(0, own).to_numpy(zero_copy_only=False))
            for name, own in types.items()
            if (name in self._masked and _is_number(own))
            or (name in self._with_gaps and pa.types.is_integer(own))
        }
        note = pa.Schema.from_pandas(pd.DataFrame(noted), preserve_index=False).metadata
        return pa.schema(types, note if noted else None)

    def _type_of(self, name: str) -> pa.DataType:
        seen = self._types[name]
        types = [own for own, has_values in seen.items() if has_values] or list(seen)
        if len(types) < 2 or not any(seen.values()):
            return next((own for own in types if own != pa.null()), pa.null())
        try:
            return arrow.common_type(types, lambda: (group[name] for group in self._groups()))
        except TypeError as error:
            raise ValueError(f"column {name!r} has no one type: {error}") from None


def _is_masked(dtype: Any) -> bool:
    return dtype.kind in "biuf" and isinstance(dtype, pd.api.extensions.ExtensionDtype)


def _is_number(own: pa.DataType) -> bool:
    return pa.types.is_integer(own) or own in (pa.bool_(), pa.float32(), pa.float64())
