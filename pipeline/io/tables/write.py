"""Tables that run no formula in a spreadsheet, and that read back as they were."""

import bz2
import gzip
import lzma
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from shoal._atomic import atomic_write
from shoal._errors import InputError
from shoal.pipeline.exact import arrow
from shoal.pipeline.exact.plain import json_text, jsonable
from shoal.pipeline.io.tables.escapes import disarmed_column

_PACKERS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": partial(gzip.compress, mtime=0),
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
}
#: pandas cannot be asked to quote a cell, but quotes any that holds this, which is then removed.
_QUOTE_ME = "\n\ufdd0"


def write_table(
    frame: pd.DataFrame, path: str | os.PathLike[str], *, delimiter: str | None = None
) -> None:
    """Write CSV, TSV or Parquet by the file's suffix, whole or not at all, without the index.

    Text that a spreadsheet would run as a formula gets a leading apostrophe, which `read_table`
    removes. Text may be compressed, by a further suffix .gz, .bz2 or .xz.
    """
    name = Path(Path(path).name.lower())
    with atomic_write(path) as file:
        if name.suffix in (".parquet", ".pq"):
            import pyarrow.parquet

            pyarrow.parquet.write_table(_as_arrow(frame, path), file)
        elif pack := _PACKERS.get(name.suffix):
            file.write(pack(_as_text(frame, Path(name.stem).suffix, delimiter)))
        else:
            file.write(_as_text(frame, name.suffix, delimiter))


def _as_arrow(frame: pd.DataFrame, path: object) -> pa.Table:
    objects = [n for n, dtype in enumerate(frame.dtypes) if dtype == np.dtype(object)]
    typed = frame.copy(deep=False)
    typed.attrs = {}
    for number in objects:
        typed.isetitem(number, np.full(len(frame), None))
    table = pa.Table.from_pandas(typed, preserve_index=False)
    for number in objects:
        name, cells = table.column_names[number], frame.iloc[:, number]
        try:
            column = arrow.from_series(cells.where(cells.notna(), None))
        except arrow.REFUSALS as error:
            raise InputError(
                f"Cannot write {path}: column {name!r} has no one type: {error}. Name a .csv."
            ) from None
        table = table.set_column(number, name, column)
    return table


def _as_text(frame: pd.DataFrame, suffix: str, delimiter: str | None) -> bytes:
    alone = frame.shape[1] == 1
    frame = frame.reset_index(drop=True)
    safe = pd.DataFrame({n: _safe(frame.iloc[:, n], alone) for n in range(frame.shape[1])})
    safe.columns = _safe(pd.Series(list(frame.columns), dtype=object), alone)
    delimiter = delimiter or ("\t" if suffix == ".tsv" else ",")
    text = safe.to_csv(sep=delimiter, index=False, lineterminator="\n")
    return text.replace(_QUOTE_ME, "").encode()


def _safe(column: pd.Series, alone: bool) -> pd.Series:
    """Disarm text, and have quoted what a reader would trim, or might take for a delimiter."""
    if pd.api.types.is_numeric_dtype(column):
        return column
    text = disarmed_column(_spelled(column))
    marks = r"[\r\t;,|: ]" if alone else r"[\r\t;,]"
    fragile = text.str.contains(marks).to_numpy(bool, na_value=False)
    fragile = fragile | (text != text.str.strip()).to_numpy(bool, na_value=False)
    return text.mask(fragile, text[fragile] + _QUOTE_ME) if fragile.any() else text


def _spelled(column: pd.Series) -> pd.Series:
    if column.dtype.kind != "O" or pd.api.types.infer_dtype(column) == "string":
        return column.astype("string")
    cells = [_spelled_cell(cell) for cell in column.astype(object)]
    return pd.Series(cells, column.index, object).astype("string")


def _spelled_cell(cell: Any) -> Any:
    """Write lists as JSON. NumPy's own text rounds, and leaves out a long array's middle."""
    if isinstance(cell, list | dict | np.ndarray):
        with suppress(TypeError):
            return json_text(jsonable(cell), ensure_ascii=False)
        return str(cell.tolist() if isinstance(cell, np.ndarray) else cell)
    return cell
