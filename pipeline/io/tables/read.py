"""Reading a table in whichever form it was saved, and finding its columns."""

import os
import re
import unicodedata
from collections import Counter
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shoal._errors import InputError
from shoal.pipeline.io import compression
from shoal.pipeline.io.tables import csv, excel, read_parquet
from shoal.pipeline.io.tables.escapes import restored
from shoal.pipeline.io.tables.extra_rows import without_margins
from shoal.pipeline.io.tables.numbers import DECIMAL_HINT, decimal_hint, looks_numeric, nulled
from shoal.pipeline.io.text import read_bytes

_TYPED = "shoal.typed"
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
_SAMPLE_CELLS = 5000


def read_table(path: str | os.PathLike[str], *, header: bool | None = True) -> pd.DataFrame:
    """Read delimited text, an xlsx workbook or Parquet, as the settings `shoal.tables` say.

    Except in Parquet, cells stay text, so `007` survives; see `to_numbers` and `to_times`. Blank
    cells are missing. Titles, empty rows, units and totals are dropped. With `header=None`, the
    first row is the header unless it holds a number. Without a header, columns are named "1", "2"
    and so on.
    """
    return parse_table(read_bytes(path), path, header=header)


def parse_table(content: bytes, source: object, *, header: bool | None = True) -> pd.DataFrame:
    """Do as `read_table` does, given the file's content. `source` names it in errors."""
    if compression.is_zip(content) and not is_binary_table(content):
        content = _only_member(compression.Archive(content, source), source)
    if content.startswith(b"PAR1") and (content.endswith(b"PAR1") or b"\0" in content[:4096]):
        frame = read_parquet.read_frame(content, source)
        frame.attrs = {_TYPED: True}
        return frame
    if content.startswith(_OLD_WORKBOOK):
        raise InputError(
            f"Cannot read {source}: it is an old .xls workbook, or has a password. Save it as "
            "plain .xlsx or CSV."
        )
    if is_binary_table(content):
        columns, delimiter = excel.read_columns(content, source), ","
    else:
        columns, delimiter = csv.read_columns(content, source, header)
    columns = [nulled(restored(column), where=pc.equal(column, "")) for column in columns]
    names = [str(number + 1) for number in range(len(columns))]
    frame = pa.table(columns, names=names).to_pandas()
    if all(column.null_count for column in columns):
        frame = frame.dropna(how="all")
    if frame.empty:
        raise InputError(f"Cannot read {source}: it has no rows.")
    first_row = [None if pd.isna(cell) else cell for cell in frame.iloc[0].tolist()]
    if header is None:
        header = not any(looks_numeric(cell) for cell in first_row if cell)
    if header:
        frame = _with_names(frame, first_row, columns, source)
    rows = 1 + _SAMPLE_CELLS // len(columns)
    sample = (cell for column in columns for cell in column[: rows + 1].to_pylist() if cell)
    if hint := decimal_hint(sample, delimiter):
        frame.attrs[DECIMAL_HINT] = hint
    return without_margins(frame, source, has_header=header).reset_index(drop=True)


def is_binary_table(content: bytes) -> bool:
    """Say whether a file's content is Parquet or a workbook."""
    if compression.is_zip(content):
        try:
            return excel.is_workbook(compression.Archive(content, ""))
        except InputError:
            return False
    is_parquet = content.startswith(b"PAR1") and content.endswith(b"PAR1")
    return is_parquet or content.startswith(_OLD_WORKBOOK)


def is_typed(frame: pd.DataFrame) -> bool:
    """Say whether `read_table` gave the types that the file stored, and not text for all."""
    return _TYPED in frame.attrs


def find_column(frame: pd.DataFrame, name: Any, source: object) -> Any:
    """Return the frame's own label for the column `name`, overlooking case and spacing."""
    if name in frame.columns:
        return name
    alike = [column for column in frame.columns if _plain(column) == _plain(name)]
    if len(alike) == 1:
        return alike[0]
    shown = ", ".join(repr(column)[:80] for column in frame.columns[:20])
    more = ", ..." if len(frame.columns) > 20 else ""
    hint = ""
    if any(_plain(name) in _plain(column) for column in frame.columns) and frame.shape[1] == 1:
        hint = " If that is several, give what separates them with --delimiter."
    elif any(_plain(name) == _plain(cell) for cell in frame.iloc[:30, :100].to_numpy().flat):
        hint = " If the header is further down, give the lines above it with --skip-rows."
    raise InputError(f"{source} has no column {name!r}. Its columns are {shown}{more}.{hint}")


def _plain(name: object) -> str:
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", str(name))).casefold()


def _with_names(
    frame: pd.DataFrame, first_row: list[str | None], columns: list[Any], source: object
) -> pd.DataFrame:
    """Name the columns by the first row, and drop those that trailing delimiters left."""
    kept = [number for number, column in enumerate(columns) if column.null_count < len(column)]
    names = [first_row[number] or frame.columns[number] for number in kept]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{source} has two columns named {repeated[0]!r}. Rename one or, if that row is not "
            "the header, give the lines above the header with --skip-rows."
        )
    frame = frame if len(kept) == len(columns) else frame.iloc[:, kept]
    return frame.iloc[1:].set_axis(names, axis="columns")


def _only_member(archive: compression.Archive, source: object) -> bytes:
    names = archive.names
    if "mimetype" in names or "xl/workbook.bin" in names:
        raise InputError(f"Cannot read {source} in this format. Save it as .xlsx or CSV.")
    if len(names) != 1:
        raise InputError(f"{source} is a zip of {len(names):,} files. Unpack the table from it.")
    return archive.read(names[0])
