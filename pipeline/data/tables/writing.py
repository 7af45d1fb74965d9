"""Tables that run no formula in a spreadsheet, and that read back as they were."""

import bz2
import gzip
import lzma
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd

from shoal.pipeline.data.atomic import atomic_write
from shoal.pipeline.data.tables.escapes import disarmed_column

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
            bare = frame.copy(deep=False)
            bare.attrs = {}
            bare.to_parquet(file, index=False)
        elif pack := _PACKERS.get(name.suffix):
            file.write(pack(_as_text(frame, Path(name.stem).suffix, delimiter)))
        else:
            file.write(_as_text(frame, name.suffix, delimiter))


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
    text = disarmed_column(column.astype("string"))
    marks = r"[\r\t;,|: ]" if alone else r"[\r\t;,]"
    fragile = text.str.contains(marks).to_numpy(bool, na_value=False)
    fragile = fragile | (text != text.str.strip()).to_numpy(bool, na_value=False)
    return text.mask(fragile, text[fragile] + _QUOTE_ME) if fragile.any() else text
