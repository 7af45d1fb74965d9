"""Writers that take a table a row at a time: CSV, JSON Lines and Parquet."""

import csv
import gzip
import io
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import IO, Any, Protocol

import numpy as np
import pandas as pd

from shoal.pipeline import InputError
from shoal.pipeline.exact.plain import json_text, jsonable
from shoal.pipeline.io.tables import disarmed
from shoal.pipeline.io.urls import Url, local_path
from shoal.pipeline.sinks.parquet import Names, parquet_writer


class Writer(Protocol):
    def write(self, names: Names, cells: list[Any]) -> None: ...

    def write_frame(self, names: Names, frame: pd.DataFrame) -> None: ...

    def finish(self, names: Names) -> None: ...


def writer_for(url: Url) -> Callable[[IO[bytes]], AbstractContextManager[Writer]]:
    """Choose the format by the end of the name."""
    name = (local_path(url) or os.fspath(url)).lower()
    if name.endswith(".parquet"):
        return partial(parquet_writer, url)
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


class _Text:
    """A format that has no types to keep."""

    def write(self, names: Names, cells: list[Any]) -> None:
        raise NotImplementedError

    def write_frame(self, names: Names, frame: pd.DataFrame) -> None:
        for row in frame.itertuples(index=False, name=None):
            self.write(names, list(row))

    def finish(self, names: Names) -> None:
        pass


class _Csv(_Text):
    def __init__(self, text: IO[str], separator: str = ",") -> None:
        self._writer = csv.writer(text, delimiter=separator, lineterminator="\n")
        # For spaces that a reader would trim, and returns, which csv leaves bare before 3.13.
        self._quoting = csv.writer(
            text, delimiter=separator, lineterminator="\n", quoting=csv.QUOTE_ALL
        )
        self._started = False

    def write(self, names: Names, cells: list[Any]) -> None:
        self.finish(names)
        row = [cell if type(cell) is int else _csv_cell(cell) for cell in cells]
        is_fragile = any(type(x) is str and ("\r" in x or x != x.strip()) for x in row)
        (self._quoting if is_fragile else self._writer).writerow(row)

    def finish(self, names: Names) -> None:
        if not self._started and names:
            self._writer.writerow(map(disarmed, names))
        self._started = True


def _csv_cell(cell: Any) -> Any:
    if isinstance(cell, float | np.floating):
        return None if cell != cell else cell
    cell = jsonable(cell)
    if isinstance(cell, list | dict):
        return json_text(cell, ensure_ascii=False)
    return disarmed(cell) if isinstance(cell, str) else cell


class _Json(_Text):
    def __init__(self, text: IO[str]) -> None:
        self._text = text

    def write(self, names: Names, cells: list[Any]) -> None:
        row = cells if names is None else dict(zip(names, cells, strict=True))
        self._text.write(json_text(jsonable(row)) + "\n")
