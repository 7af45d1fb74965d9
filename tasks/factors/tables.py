"""From a table of who used what, to a confidence matrix and the ids of its rows and columns."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from shoal.cluster.errors import InputError
from shoal.pipeline.data.tables import find_column, read_table, to_numbers

_PLAIN_INTEGER = r"(?:0|-?[1-9][0-9]{0,17})(?:\.0)?"


@dataclass(frozen=True, eq=False)
class Interactions:
    """A confidence matrix, with the ids of its rows and columns.

    Attributes
    ----------
    confidence : sparse matrix of shape (users, items)
    users, items : pandas.Index
        Distinct ids: all integers, or all text. Each is named after the column it came from.
    value_column : optional
        The name of the column that the confidences came from.
    """

    confidence: Any
    users: pd.Index
    items: pd.Index
    value_column: Any = None


def interactions(
    table: pd.DataFrame | str | os.PathLike[str],
    *,
    user: Any = None,
    item: Any = None,
    value: Any = None,
) -> Interactions:
    """Turn a table with a row for each rating, play or purchase into a confidence matrix.

    A pair's confidence is 1 plus the sum of its rows' values. Ids are put in ascending order.

    Parameters
    ----------
    table : DataFrame or path
        A file is delimited text, with or without a header, or Parquet.
    user, item, value : column names, optional
        Those not named are the first of the remaining columns, in this order. If there is none
        left for `value`, or `user` and `item` are named without it, each row has the value 1.

    Examples
    --------
    >>> plays = pd.DataFrame({"who": ["ann", "bo", "ann"], "song": [7, 7, 7], "n": [2, 1, 3]})
    >>> interactions(plays).confidence.toarray()
    array([[6.],
           [2.]])
    """
    if isinstance(table, pd.DataFrame):
        frame, source = table, "The table"
    elif isinstance(table, str | os.PathLike):
        frame, source = _read(table, [user, item, value]), str(table)
    else:
        raise InputError(f"table must be a DataFrame or a path, not a {type(table).__name__}.")
    user, item, value = _choose_columns(frame, [user, item, value], source)
    if frame.empty:
        raise InputError(f"{source} has no rows.")
    from_text = frame is not table and not source.lower().endswith((".parquet", ".pq"))
    rows, users = _encode(frame[user], source, from_text)
    columns, items = _encode(frame[item], source, from_text)
    values = np.ones(len(frame)) if value is None else _values(frame[value], source)
    confidence = sparse.csr_array((values, (rows, columns)), shape=(len(users), len(items)))
    confidence.data += 1
    return Interactions(confidence, users, items, value)


def checked_ids(ids: Any, count: int, kind: str) -> pd.Index:
    """Return the ids of `count` users or items as an index that can be looked up and saved."""
    index = _integers_or_text(pd.Index(ids), f"The ids of {kind}")
    if len(index) != count or not index.is_unique:
        raise InputError(
            f"There are {count} {kind}, but {len(index)} ids, of which {index.nunique()} differ."
        )
    return index


def _read(path: str | os.PathLike[str], named: list[Any]) -> pd.DataFrame:
    has_header = any(name is not None and not str(name).isdigit() for name in named)
    frame = read_table(path, header=has_header or None)
    names = list(frame.columns)
    if names[:2] == ["1", "2"]:
        return frame.dropna(axis="columns", how="all")  # Left by trailing separators.
    if names[2:] and names[0] in ("1", "Unnamed: 0") and frame[names[0]].is_unique:
        return frame if names[0] in named else frame.iloc[:, 1:]  # Row numbers from pandas or R.
    # Ids of text make a first row look like a header, but a header's words do not come again.
    if not has_header and any((frame[name] == name).any() for name in names[:2]):
        return read_table(path, header=False)
    return frame


def _choose_columns(frame: pd.DataFrame, named: list[Any], source: str) -> list[Any]:
    if not frame.columns.is_unique:
        raise InputError(f"{source} has two columns of the same name. Rename one.")
    if frame.columns.name is not None and frame.index.name is not None and named[0] is None:
        raise InputError(
            f"{source} looks like a grid of {frame.index.name} by {frame.columns.name}. "
            "Pass its .to_numpy(), or a table with a row for each interaction."
        )
    chosen = [None if name is None else find_column(frame, name, source) for name in named]
    taken = [name for name in chosen if name is not None]
    if len(set(taken)) < len(taken):
        raise InputError(f"user, item and value must be different columns, not {taken}.")
    both_named = chosen[0] is not None and chosen[1] is not None
    spare = iter([] if both_named else [name for name in frame.columns if name not in taken])
    chosen = [next(spare, None) if name is None else name for name in chosen]
    if chosen[0] is None or chosen[1] is None:
        raise InputError(
            f"{source} needs a column of users and one of items, but has {list(frame.columns)}."
        )
    return chosen


def _encode(column: pd.Series, source: str, from_text: bool) -> tuple[np.ndarray, pd.Index]:
    """Return each row's position among the column's distinct ids, and those ids."""
    where = f"{source}, column {column.name!r}"
    try:
        codes, distinct = pd.factorize(column)
    except TypeError:
        raise InputError(f"{where}: ids must be all integers or all text.") from None
    if codes.min() < 0:
        raise InputError(f"{where}, row {np.argmin(codes) + 1}: the id is missing.")
    ids = _integers_or_text(distinct, f"{where}: ids")
    if from_text and ids.dtype.kind not in "iu" and ids.str.fullmatch(_PLAIN_INTEGER).all():
        ids = ids.str.removesuffix(".0").astype(np.int64)  # But 007 stays text.
    positions, ascending = ids.factorize(sort=True)
    return positions.astype(np.int32)[codes], ascending.rename(column.name)


def _integers_or_text(ids: pd.Index, subject: str) -> pd.Index:
    plain = pd.Index(ids.tolist(), name=ids.name, tupleize_cols=False)
    # A missing cell, since dropped, turns a column of integers into floats.
    if plain.dtype.kind == "f" and np.all((abs(plain) < 2**53) & (plain == plain.round())):
        return plain.astype(np.int64)
    if plain.dtype.kind in "iu" or (plain.inferred_type == "string" and not plain.hasnans):
        return plain
    raise InputError(
        f"{subject} must be all integers or all text, not {plain.inferred_type} values. "
        "Choose another column, or convert it with .astype(str)."
    )


def _values(column: pd.Series, source: str) -> np.ndarray:
    values = to_numbers(column, source)
    wrong = ~np.isfinite(values) | (values < 0)
    if wrong.any():
        row = int(np.argmax(wrong))
        shown = "missing" if np.isnan(values[row]) else f"{values[row]:g}"
        raise InputError(
            f"{source}, column {column.name!r}, row {row + 1}: the value is {shown}. "
            "It must be a finite number of at least 0."
        )
    return values
