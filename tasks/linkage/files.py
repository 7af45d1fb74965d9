"""Tables from files, made fit to be compared with each other."""

import os
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias, TypeGuard

import pandas as pd
import pyarrow as pa

from shoal._errors import InputError
from shoal.pipeline.exact.frames import label_levels
from shoal.pipeline.io.tables import MISSING_WORDS, find_column, is_typed, read_table
from shoal.tasks.linkage.auto.columns import holds_containers
from shoal.tasks.linkage.encoding.tables import Tables, encode

#: A DataFrame, or a file, a folder, a pattern or a URL.
Table: TypeAlias = pd.DataFrame | str | os.PathLike[str]


def open_tables(left: Table, right: Table | None, id: Hashable = None) -> Tables:
    """Read those that are paths as the command does. Their rows are numbered from 1."""
    paths = [os.fspath(x) for x in (left, right) if is_path(x)]
    if not paths:
        return Tables(left, right)
    written, indexes = read_tables(paths, None if id is None else str(id))
    read = (as_evidence(table, indexes, id) for table in written)
    return Tables(*(next(read) if is_path(x) else x for x in (left, right)))


def is_path(table: Any) -> TypeGuard[str | os.PathLike[str]]:
    """Tell a table that is to be read."""
    return isinstance(table, str | os.PathLike)


def read_tables(paths: Sequence[str], id: str | None) -> tuple[list[pd.DataFrame], list[Hashable]]:
    """Read one table or two, and number their rows from 1.

    Also return the columns that were a Parquet file's index, which are no evidence.
    """
    tables, labels = zip(*(without_index(read_table(path)) for path in paths), strict=True)
    if id is not None:
        for table, path in zip(tables, paths, strict=True):
            find_column(table, id, path)
    numbered = [table.set_axis(range(1, len(table) + 1)) for table in spelled_alike(tables, id)]
    return numbered, [name for names in labels for name in names]


def without_index(table: pd.DataFrame) -> tuple[pd.DataFrame, list[Hashable]]:
    """Make columns of a Parquet file's index, and return their names too."""
    if levels := label_levels(table):
        table = table.reset_index(levels)
    return table, list(table.columns[: len(levels)])


def as_evidence(table: pd.DataFrame, indexes: Sequence[Hashable], id: Hashable) -> pd.DataFrame:
    """Return a file's table with its gaps marked, and no column of an index but the id."""
    unused, kept = [name for name in indexes if name != id], [] if id is None else [str(id)]
    return with_gaps(table, kept).drop(columns=unused, errors="ignore")


def spelled_alike(tables: Sequence[pd.DataFrame], id: str | None) -> Sequence[pd.DataFrame]:
    """If one file has types and the other has text, give the first one's values as text."""
    if is_typed(tables[0]) != is_typed(tables[-1]):
        typed, text = sorted(tables, key=is_typed, reverse=True)
        for name, column in typed.items():
            is_id = id is not None and name == _same_named(typed, id)
            if _is_spellable(column) and (is_id or not _has_leading_zeros(text, name, column)):
                typed[name] = _as_text(column)
    return tables


def with_gaps(table: pd.DataFrame, kept: Iterable[str]) -> pd.DataFrame:
    """Return the table with words such as NA missing, except in the columns `kept`."""
    names = {_same_named(table, name) for name in kept}
    marked = table.copy(deep=False)
    for name, column in table.items():
        is_text = column.dtype.kind == "O" and not holds_containers(column)
        if is_text and name not in names and (gaps := column.isin(MISSING_WORDS)).any():
            marked[name] = column.mask(gaps)
    return marked


def _same_named(table: pd.DataFrame, name: Hashable) -> Hashable:
    with suppress(InputError):
        return find_column(table, name, "")
    return None


def _is_spellable(column: pd.Series) -> bool:
    return pd.api.types.infer_dtype(column) != "string" and not holds_containers(column)


def _has_leading_zeros(text: pd.DataFrame, name: Hashable, typed: pd.Series) -> bool:
    """Tell 02134 against 2134, which must stay a number so that comparing them is refused."""
    if (own := _same_named(text, name)) is None or typed.dtype.kind not in "iuf":
        return False
    return bool(text[own].str.fullmatch(r"0\d+").any())


def _as_text(column: pd.Series) -> pd.Series:
    if pd.api.types.infer_dtype(column) == "boolean":
        return column.astype("string")
    codes, _, values = encode([column], None)
    return values.take(pa.array(codes, mask=codes < 0)).to_pandas().set_axis(column.index)
