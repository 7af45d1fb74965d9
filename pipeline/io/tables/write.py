"""Writing a table: the end of its name chooses the format and the compression.

Every writer has `write` for a row, `write_frame` for many, and `finish`.
"""

import bz2
import gzip
import io
import lzma
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from shoal._atomic import atomic_write, spool_for
from shoal._errors import InputError
from shoal.pipeline.exact import arrow
from shoal.pipeline.exact.plain import json_text, jsonable
from shoal.pipeline.io.tables.write_parquet import ParquetWriter
from shoal.pipeline.io.tables.write_text import CsvWriter, JsonLinesWriter
from shoal.pipeline.io.urls import StorageOptions, Url, local_path, written_at_the_end

Writer = CsvWriter | JsonLinesWriter | ParquetWriter

_PARQUET = (".parquet", ".pq")
_JSON_LINES = (".jsonl", ".ndjson")
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_COMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    "": nullcontext,
    ".gz": lambda file: gzip.GzipFile("", "wb", 6, file, mtime=0),  # The same bytes each time.
    ".bz2": partial(bz2.open, mode="wb"),
    ".xz": partial(lzma.open, mode="wb"),
}
_ROWS_AT_A_TIME = 1 << 17


@contextmanager
def table_writer(url: Url, storage_options: StorageOptions = None) -> Iterator[Writer]:
    """Yield a writer for rows that come over a long time. The table is whole or absent."""
    path = local_path(url)
    suffix, compression = _suffixes(path or url)
    if suffix not in (*_DELIMITERS, *_JSON_LINES, *(() if compression else _PARQUET)):
        raise InputError(f"Cannot tell the format of {url}. End it in .csv, .jsonl or .parquet.")
    with written_at_the_end(url, storage_options) as file:
        if suffix in _PARQUET:
            with spool_for(Path(path)) if path else tempfile.TemporaryFile() as spool:
                yield ParquetWriter(url, file, spool)
        else:
            with _text(file, compression) as text:
                delimiter = _DELIMITERS.get(suffix)
                yield CsvWriter(text, delimiter) if delimiter else JsonLinesWriter(text)


def write_table(
    frame: pd.DataFrame, path: str | os.PathLike[str], *, delimiter: str | None = None
) -> None:
    """Write a command's result, whole or not at all, without the index.

    It is Parquet or TSV if its name says so, and otherwise CSV, which takes values of any type.
    """
    suffix, compression = _suffixes(path)
    names = [str(name) for name in frame.columns]
    with atomic_write(path) as file, ExitStack() as stack:
        writer: Writer
        if suffix in _PARQUET and not compression:
            writer = ParquetWriter(path, file, io.BytesIO(), from_series=_with_nulls)
        else:
            text = stack.enter_context(_text(file, compression))
            writer = CsvWriter(text, delimiter or _DELIMITERS.get(suffix, ","))
            columns = (_spelled(column) for _, column in frame.reset_index(drop=True).items())
            frame = pd.DataFrame(dict(enumerate(columns)), copy=False)
        frame = frame.set_axis(names, axis="columns")
        try:
            for start in range(0, max(len(frame), 1), _ROWS_AT_A_TIME):
                writer.write_frame(names, frame.iloc[start : start + _ROWS_AT_A_TIME])
        except ValueError as error:
            advice = " Name a .csv." * isinstance(writer, ParquetWriter)
            raise InputError(f"Cannot write {path}: {str(error).rstrip('.')}.{advice}") from error
        writer.finish(names)


def _suffixes(name: Url) -> tuple[str, str]:
    """Return the format's and the compression's, such as ".csv" and ".gz" or ""."""
    text = os.fspath(name).lower()
    compression = max(filter(text.endswith, _COMPRESSORS), key=len)
    return "".join(text.removesuffix(compression).rpartition(".")[1:]), compression


@contextmanager
def _text(file: IO[bytes], compression: str) -> Iterator[IO[str]]:
    with _COMPRESSORS[compression](file) as target:
        text = io.TextIOWrapper(target, "utf-8", "surrogateescape", newline="")
        try:
            yield text
        finally:
            text.detach()  # Flushes, and leaves the file open for its owner.


def _with_nulls(column: pd.Series) -> pa.Array:
    """In a command's table, NaN is how pandas has marked a missing value."""
    if column.dtype == object:
        column = column.where(column.notna(), None)
    return pa.array(column) if column.dtype.kind == "f" else arrow.from_series(column)


def _spelled(column: pd.Series) -> pd.Series:
    """Turn all but numbers into text, as pandas shows it."""
    if column.dtype.kind in "biuf":
        return column
    if column.dtype.kind == "O" and pd.api.types.infer_dtype(column) != "string":
        column = pd.Series(list(map(_spelled_cell, column.astype(object))), column.index, object)
    return column.astype("string")


def _spelled_cell(cell: Any) -> Any:
    """Write lists as JSON. NumPy's own text rounds, and leaves out a long array's middle."""
    if isinstance(cell, list | dict | np.ndarray):
        with suppress(TypeError):
            return json_text(jsonable(cell), ensure_ascii=False)
        return str(cell.tolist() if isinstance(cell, np.ndarray) else cell)
    return cell
