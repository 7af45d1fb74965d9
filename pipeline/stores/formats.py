"""Writers that take a table a row at a time: CSV, JSON Lines and Parquet."""

import csv
import dataclasses
import datetime
import decimal
import gzip
import io
import json
import math
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa

from shoal.pipeline import InputError
from shoal.pipeline.data.atomic import spool_for
from shoal.pipeline.data.tables import disarmed
from shoal.pipeline.data.urls import Url, local_path

_GROUP_CELLS = 1 << 20
_GROUP_BYTES = 64 << 20
_KINDS: dict[str, Any] = {
    "boolean": bool | np.bool_,
    "number": int | float | np.number | decimal.Decimal,
    "text": str,
    "bytes": bytes | bytearray,
    "time": datetime.datetime,
    "date": datetime.date,
    "duration": datetime.timedelta,
}

Names = list[str] | None


class Writer(Protocol):
    def write(self, names: Names, cells: list[Any]) -> None: ...

    def finish(self, names: Names) -> None: ...


def writer_for(url: Url) -> Callable[[IO[bytes]], AbstractContextManager[Writer]]:
    """Choose the format by the end of the name."""
    name = (local_path(url) or os.fspath(url)).lower()
    if name.endswith(".parquet"):
        return partial(_parquet, url)
    kinds = {".csv": _Csv, ".tsv": partial(_Csv, separator="\t"), ".jsonl": _Json, ".ndjson": _Json}
    kind = kinds.get(os.path.splitext(name.removesuffix(".gz"))[1])
    if kind is None:
        raise InputError(f"Cannot tell the format of {url}. End it in .csv, .jsonl or .parquet.")
    return partial(_text, kind, name.endswith(".gz"))


@contextmanager
def _text(kind: Any, zipped: bool, file: IO[bytes]) -> Iterator[Writer]:
    target: Any = gzip.GzipFile("", "wb", 6, file, mtime=0) if zipped else file
    text = io.TextIOWrapper(target, "utf-8", "surrogateescape", newline="")
    try:
        yield kind(text)
    finally:
        text.detach()  # Flushes, and leaves the file open for its owner.
        if zipped:
            target.close()


class _Csv:
    def __init__(self, text: IO[str], separator: str = ",") -> None:
        self._writer = csv.writer(text, delimiter=separator, lineterminator="\n")
        # The csv module before Python 3.13 quotes only the line ending that it was given.
        self._quoting = csv.writer(
            text, delimiter=separator, lineterminator="\n", quoting=csv.QUOTE_ALL
        )
        self._started = False

    def write(self, names: Names, cells: list[Any]) -> None:
        self.finish(names)
        row = [cell if type(cell) is int else _csv_cell(cell) for cell in cells]
        has_return = any(type(cell) is str and "\r" in cell for cell in row)
        (self._quoting if has_return else self._writer).writerow(row)

    def finish(self, names: Names) -> None:
        if not self._started and names:
            self._writer.writerow(map(disarmed, names))
        self._started = True


def _csv_cell(cell: Any) -> Any:
    if isinstance(cell, float | np.floating):
        return None if cell != cell else cell
    cell = _jsonable(cell)
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False)
    return disarmed(cell) if isinstance(cell, str) else cell


class _Json:
    def __init__(self, text: IO[str]) -> None:
        self._text = text

    def write(self, names: Names, cells: list[Any]) -> None:
        row = cells if names is None else dict(zip(names, cells, strict=True))
        self._text.write(json.dumps(_jsonable(row)) + "\n")

    def finish(self, names: Names) -> None:
        pass


def _jsonable(value: Any) -> Any:
    """Return a value in JSON's types, which have no NaN, infinity or dates."""
    value = _plain(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, Mapping):
        return {str(key): _jsonable(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_jsonable(inner) for inner in value]
    if isinstance(value, np.generic) and not isinstance(plain := value.item(), np.generic):
        return _jsonable(plain)
    if isinstance(value, datetime.date | datetime.time | pd.Timedelta):
        return value.isoformat()
    if isinstance(value, decimal.Decimal):
        return str(value)
    raise TypeError(f"it holds a {type(value).__name__}, which has no form as text.")


def _plain(value: Any) -> Any:
    """Replace the common values that neither JSON nor Arrow takes."""
    if type(value) in (int, float, str):
        return value
    if isinstance(value, np.ndarray) and value.ndim != 1:
        value = value.tolist() if value.ndim else value[()]
    if isinstance(value, np.datetime64 | np.timedelta64 | datetime.timedelta):
        value = pd.Timestamp(value) if isinstance(value, np.datetime64) else pd.Timedelta(value)
    if value is pd.NA or value is pd.NaT:
        return None
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    return os.fsdecode(value) if isinstance(value, os.PathLike) else value


@contextmanager
def _parquet(url: Url, file: IO[bytes]) -> Iterator[Writer]:
    path = local_path(url)
    with spool_for(Path(path)) if path else tempfile.TemporaryFile() as spool:
        yield _Parquet(url, file, spool)


def _column(cells: tuple[Any, ...]) -> Any:
    """Make an Arrow array. Left alone, Arrow forces each value into the first's type."""
    types = set(map(type, cells)) - {type(None)}
    kinds = {_kind(found) for found in types}
    if float in types and len(kinds) > 1 and any(map(_is_nan, cells)):  # A blank, from pandas.
        return _column(tuple(None if _is_nan(cell) else cell for cell in cells))
    if "time" in kinds:
        zones = {cell.tzinfo is None for cell in cells if isinstance(cell, datetime.datetime)}
        kinds |= {"time with a zone"} if len(zones) > 1 else set()
    if len(kinds) > 1:
        raise TypeError(f"it mixes {' and '.join(sorted(kinds))}")
    if types & {pd.Timestamp, pd.Timedelta} and any(
        getattr(cell, "nanosecond", 0) or getattr(cell, "nanoseconds", 0) for cell in cells
    ):
        coarse = pa.array(cells).type
        is_time = kinds == {"time"}
        return pa.array(cells, pa.timestamp("ns", coarse.tz) if is_time else pa.duration("ns"))
    try:
        return pa.array(cells)
    except OverflowError:
        if types != {int}:
            raise
        return pa.array(cells, pa.uint64())


def _is_nan(cell: Any) -> bool:
    return type(cell) is float and math.isnan(cell)


def _kind(found: type) -> str:
    return next((name for name, kind in _KINDS.items() if issubclass(found, kind)), "other values")


class _Parquet:
    """Holds groups of rows back until the end: a late row may widen a column's type."""

    def __init__(self, url: Url, file: IO[bytes], spool: IO[bytes]) -> None:
        self._url, self._file, self._spool = url, file, spool
        self._rows: list[list[Any]] = []
        self._bytes = self._spooled_rows = 0
        self._sizes: list[int] = []
        self._schema: Any = None

    def write(self, names: Names, cells: list[Any]) -> None:
        self._rows.append([_plain(cell) for cell in cells])
        self._bytes += sum(
            len(cell) if isinstance(cell, str | bytes | list) else getattr(cell, "nbytes", 8)
            for cell in cells
        )
        if len(self._rows) * len(cells) >= _GROUP_CELLS or self._bytes >= _GROUP_BYTES:
            self._spool_rows(names, is_alone=False)

    def finish(self, names: Names) -> None:
        import pyarrow.parquet

        try:
            if self._rows:
                self._spool_rows(names, is_alone=not self._sizes)
            empty = pa.schema([(name, pa.null()) for name in names or []])
            schema = empty if self._schema is None else self._schema
            self._spool.seek(0)
            with pyarrow.parquet.ParquetWriter(self._file, schema) as writer:
                for size in self._sizes:
                    group = pa.ipc.open_stream(self._spool.read(size)).read_all()
                    writer.write_table(group.cast(schema))
        except (pa.ArrowException, ValueError) as error:
            raise InputError(f"Cannot write {self._url}: {error}") from error

    def _spool_rows(self, names: Names, is_alone: bool) -> None:
        names = names or [str(n + 1) for n in range(len(self._rows[0]))]
        where = f"rows {self._spooled_rows} to {self._spooled_rows + len(self._rows) - 1}"
        columns = {}
        for name, cells in zip(names, zip(*self._rows, strict=True), strict=True):
            # Blanks alone say nothing of the type that the other groups have.
            is_blank = not is_alone and all(cell is None or _is_nan(cell) for cell in cells)
            try:
                columns[name] = pa.nulls(len(cells)) if is_blank else _column(cells)
            except (pa.ArrowException, OverflowError, TypeError) as error:
                raise ValueError(f"column {name!r} has no one type in {where}: {error}") from None
        group = pa.table(columns)
        schemas = [group.schema] if self._schema is None else [self._schema, group.schema]
        self._schema = pa.unify_schemas(schemas, promote_options="permissive")
        start = self._spool.tell()
        with pa.ipc.new_stream(self._spool, group.schema) as stream:
            stream.write_table(group)
        self._sizes.append(self._spool.tell() - start)
        self._spooled_rows += len(self._rows)
        self._rows, self._bytes = [], 0
