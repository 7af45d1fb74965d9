"""From a table of who used what, to a matrix and the ids of its rows and columns."""

import os
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from shoal._errors import InputError
from shoal.pipeline.io.tables import is_typed, read_table
from shoal.tasks.factors.data import checks, columns
from shoal.tasks.factors.data.ids import checked_ids, numbered
from shoal.tasks.factors.kernels import sorting
from shoal.tasks.factors.settings import Settings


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
    highest : array, optional
        If some pair has several rows, each pair's highest value, in the order of `values.data`.
        With a `like_threshold`, it stands in for the sum.
    """

    values: Any
    users: pd.Index
    items: pd.Index
    times: np.ndarray | None = None
    value_column: Any = None
    highest: np.ndarray | None = None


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

    A pair's value is the sum of its rows' values. Ids are put in ascending order. They are all
    integers or all text, and a text file's become integers only if all are written as 7 or 7.0.
    Ids that differ only in characters that cannot be seen are one.

    A file's first row is a header, unless it holds a number, or one of its first two cells comes
    again in that column. Without a header, columns are named "1", "2" and so on. An unnamed first
    column of row numbers is skipped.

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
        Numbers or dates, for `split`. A pair's time is that of its earliest row.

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
        frame, source = columns.read_frame(partial(read_table, table), named), str(table)
    else:
        raise InputError(f"table must be a DataFrame or a path, not a {type(table).__name__}.")
    user, item, value, time = columns.choose(frame, named, source)
    if frame.empty:
        raise InputError(f"{source} has no rows.")
    is_text = frame is not table and not is_typed(frame)
    (rows, users), (cells, items) = (numbered(frame[x], source, is_text) for x in (user, item))
    values: Any = 1 if value is None else columns.finite_numbers(frame[value], source, "value")
    entries = sorting.entries_of(rows, cells, values, np.float64)
    matrix, times = sorting.as_rows(entries, 0, (len(users), len(items))), None
    highest = sorting.add_up(matrix)
    if time is not None:
        _, pairs = np.unique(rows.astype(np.int64) * len(items) + cells, return_inverse=True)
        moments = columns.times_in(frame[time], source)
        times = np.full(matrix.nnz, moments.max())
        np.minimum.at(times, pairs, moments)
    return Interactions(matrix, users, items, times, value, highest)


def as_interactions(X: Any) -> Interactions | None:
    """Return what a table in any form stands for, and None for a bare matrix."""
    if isinstance(X, pd.DataFrame | str | os.PathLike):
        return interactions(X)
    return X if isinstance(X, Interactions) else None


def of_each_pair(name: str, given: Any, matrix: sparse.csr_array) -> np.ndarray:
    """Check an attribute of `Interactions` that goes with its values."""
    if (array := np.asarray(given)).shape != (matrix.nnz,):
        raise InputError(f"There are {matrix.nnz:,} pairs, but {name} has the shape {array.shape}.")
    return array


def confidences(X: Any, settings: Settings) -> Confidences:
    """Check a matrix or a table, and weight its values as the settings say."""
    table = as_interactions(X)
    values = checks.sparse_matrix("X", X if table is None else table.values, settings.dtype)
    if table is not None and table.highest is not None and settings.like_threshold is not None:
        highest = of_each_pair("highest", table.highest, values).astype(settings.dtype)
        values = sparse.csr_array((highest, values.indices, values.indptr), values.shape)
    matrix = checks.weighted(values, settings, from_table=table is not None)
    if table is None:
        return Confidences(matrix, None, None)
    threshold = settings.like_threshold or 0
    if threshold > 1 and table.value_column is None and values.nnz and (values.data == 1).all():
        raise InputError(
            "The table has no column of values, so each row has the value 1, and none reaches "
            f"the like threshold of {threshold:g}. Add a column of ratings or counts."
        )
    users = checked_ids(table.users, matrix.shape[0], "users")
    return Confidences(matrix, users, checked_ids(table.items, matrix.shape[1], "items"))
