"""From a table of who used what, to a matrix and the ids of its rows and columns."""

import os
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from shoal._errors import InputError
from shoal.pipeline.io.tables import find_column, is_typed, read_table, to_numbers, to_times
from shoal.tasks.factors.data import checks
from shoal.tasks.factors.data.ids import are_integers, checked_ids, from_text, integers_or_text
from shoal.tasks.factors.settings import Settings

#: Names by which the user's, the item's and the value's column are known, wherever they stand.
_USUAL_NAMES = (
    r"(?:user|customer)(?:id)?",
    r"(?:item|product|movie|artist|song|track|book)(?:id)?",
    r"rating|value|count|weight|plays",
)


@dataclass(frozen=True, eq=False)
class Interactions:
    """A matrix of ratings or counts, with the ids of its rows and columns.

    `interactions` makes one from a table. The parameters are also its attributes.

    Parameters
    ----------
    values : sparse matrix of shape (users, items)
        Each pair's value. `ALS` turns it into a confidence.
    users, items : pandas.Index
        Distinct ids: all integers, or all text. Each is named after the column it came from.
    times : array, optional
        Each pair's first time, in the order of `values.data`. Dates are seconds since 1970.
    value_column : optional
        The name of the column that the values came from.
    """

    values: Any
    users: pd.Index
    items: pd.Index
    times: np.ndarray | None = None
    value_column: Any = None


class Confidences(NamedTuple):
    """A checked matrix of confidences. The ids are None if it came as a bare matrix."""

    matrix: sparse.csr_array
    users: Any
    items: Any


def interactions(
    table: pd.DataFrame | str | os.PathLike[str],
    *,
    user: Any = None,
    item: Any = None,
    value: Any = None,
    time: Any = None,
) -> Interactions:
    """Turn a table with a row for each rating, play or purchase into a matrix.

    A pair's value is the sum of its rows' values. Ids are put in ascending order.

    Parameters
    ----------
    table : DataFrame or path
        A file, a folder, a pattern or a URL of delimited text, with or without a header, JSON
        Lines, workbooks or Parquet.
    user, item, value : column names, optional
        One that is not named is the column with a usual name, such as `userId`, `item` or
        `rating`, or else the first that remains. If there is none left for `value`, or `user` and
        `item` are named without it, each row has the value 1.
    time : column name, optional
        Numbers or dates, for `split`.

    Returns
    -------
    Interactions

    Examples
    --------
    >>> plays = pd.DataFrame({"who": ["ann", "bo", "ann"], "song": [7, 7, 7], "n": [2, 1, 3]})
    >>> interactions(plays).values.toarray()
    array([[5.],
           [1.]])
    """
    named = [user, item, value, time]
    if isinstance(table, pd.DataFrame):
        frame, source = table, "The table"
    elif isinstance(table, str | os.PathLike):
        frame, source = _read(table, named), str(table)
    else:
        raise InputError(f"table must be a DataFrame or a path, not a {type(table).__name__}.")
    user, item, value, time = _choose_columns(frame, named, source)
    if frame.empty:
        raise InputError(f"{source} has no rows.")
    is_text = frame is not table and not is_typed(frame)
    rows, users = _encode(frame[user], source, is_text)
    columns, items = _encode(frame[item], source, is_text)
    values = np.ones(len(frame)) if value is None else _numbers(frame[value], source, "value")
    matrix = sparse.coo_array((values, (rows, columns)), (len(users), len(items))).tocsr()
    times = None
    if time is not None:
        _, pairs = np.unique(rows.astype(np.int64) * len(items) + columns, return_inverse=True)
        moments = _times(frame[time], source)
        times = np.full(matrix.nnz, moments.max())
        np.minimum.at(times, pairs, moments)
    return Interactions(matrix, users, items, times, value)


def as_interactions(X: Any) -> Interactions | None:
    """Return what a table in any form stands for, and None for a bare matrix."""
    if isinstance(X, pd.DataFrame | str | os.PathLike):
        return interactions(X)
    return X if isinstance(X, Interactions) else None


def confidences(X: Any, settings: Settings) -> Confidences:
    """Check a matrix or a table, and weight its values as the settings say."""
    table = as_interactions(X)
    values = checks.sparse_matrix("X", X if table is None else table.values, settings.dtype)
    matrix = checks.weighted(values, settings, from_table=table is not None)
    if table is None:
        return Confidences(matrix, None, None)
    users = checked_ids(table.users, matrix.shape[0], "users")
    return Confidences(matrix, users, checked_ids(table.items, matrix.shape[1], "items"))


def _read(path: str | os.PathLike[str], named: list[Any]) -> pd.DataFrame:
    has_header = any(name is not None and not str(name).isdigit() for name in named)
    frame = read_table(path, header=has_header or None)
    names = list(frame.columns)
    if names[:2] == ["1", "2"]:
        return frame.dropna(axis="columns", how="all")  # Left by trailing separators.
    if names[2:] and names[0] in ("1", "Unnamed: 0") and frame[names[0]].is_unique:
        return frame if names[0] in named else frame.iloc[:, 1:]  # Row numbers from pandas or R.
    # Ids of text make a first row look like a header, but a header's words do not come again.
    may_lack_header = not has_header and not is_typed(frame)
    if may_lack_header and any((frame[name] == name).any() for name in names[:2]):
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
        raise InputError(f"user, item, value and time must be different columns, not {taken}.")
    if chosen[0] is None or chosen[1] is None:
        spare = [name for name in frame.columns if name not in taken]
        for role, usual in enumerate(_USUAL_NAMES):
            alike = [x for x in spare if re.fullmatch(usual, re.sub(r"[\s_-]", "", str(x)), re.I)]
            if chosen[role] is None and len(alike) == 1:
                chosen[role] = alike[0]
        rest = (name for name in spare if name not in chosen)
        chosen[:3] = [next(rest, None) if name is None else name for name in chosen[:3]]
    if chosen[0] is None or chosen[1] is None:
        raise InputError(
            f"{source} needs a column of users and one of items, but has {list(frame.columns)}."
        )
    return chosen


def _encode(column: pd.Series, source: str, is_text: bool) -> tuple[np.ndarray, pd.Index]:
    """Return each row's position among the column's distinct ids, and those ids."""
    where = f"{source}, column {column.name!r}"
    try:
        codes, distinct = pd.factorize(column)
    except TypeError:
        raise InputError(f"{where}: ids must be all integers or all text.") from None
    if codes.min() < 0:
        raise InputError(f"{where}, row {np.argmin(codes) + 1}: the id is missing.")
    ids = integers_or_text(distinct, f"{where}: ids")
    if is_text and not are_integers(ids):
        ids = from_text(ids)
    positions, ascending = ids.factorize(sort=True)
    return positions.astype(np.int32)[codes], ascending.rename(column.name)


def _numbers(column: pd.Series, source: str, role: str) -> np.ndarray:
    numbers = to_numbers(column, source)
    if not np.isfinite(numbers).all():
        row = int(np.argmin(np.isfinite(numbers)))
        shown = "missing" if np.isnan(numbers[row]) else f"{numbers[row]:g}"
        raise InputError(
            f"{source}, column {column.name!r}, row {row + 1}: the {role} is {shown}. "
            "It must be a finite number."
        )
    return numbers


def _times(column: pd.Series, source: str) -> np.ndarray:
    first = pd.to_numeric(column.iloc[:1].astype(str).str.replace(",", "."), errors="coerce")
    if first.notna().all():
        times = _numbers(column, source, "time")
        if abs(times).max() < 2**53:
            return times
        whole = pd.to_numeric(column, errors="coerce")  # Nanoseconds, which floats would round.
        return whole.to_numpy(np.int64) if whole.dtype.kind == "i" else times
    dates = to_times(column, source)
    if dates.hasnans:
        row = int(np.argmax(dates.isna()))
        raise InputError(f"{source}, column {column.name!r}, row {row + 1}: the time is missing.")
    return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
