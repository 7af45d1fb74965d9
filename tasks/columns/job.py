"""Screening as a job: an item for each column in memory, or for each partition of a Dask frame."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

import pandas as pd

from shoal import pipeline
from shoal._errors import InputError, whole_number
from shoal.pipeline.io.tables import is_typed, read_table
from shoal.tasks.columns import counting
from shoal.tasks.columns.counting import KINDS, Tally, Verdict
from shoal.tasks.columns.files import typed


def screen(table: Any, *, slack: int = 10) -> pipeline.Job:
    """Describe finding the columns that are constant, binary or identifiers.

    Parameters
    ----------
    table : pandas or Dask DataFrame, a Job that gives one, or a file, folder, pattern or URL
    slack : int
        The rows of an identifier that may repeat another's value.

    Returns
    -------
    Job
        Computes a DataFrame with a row for each column: ``distinct`` (values present),
        ``missing``, the flags ``constant``, ``binary``, ``presence`` (one value, or missing) and
        ``identifier``, and a ``reason``. For a Dask frame, ``distinct`` may be missing where it
        is over 10,000.

    Notes
    -----
    An identifier is text or categorical, and at most `slack` rows, and at most a tenth of all,
    repeat an earlier one. Or it is consecutive integers, in any order. A table of ``2 * slack``
    rows or fewer has none.

    None, NaN, NaT and NA are one missing value. Unused categories do not count. Cells may hold
    lists and dicts. Two columns with one name are refused.

    A Dask frame is counted a partition at a time, so the driver needs memory only for the columns
    that may be identifiers.

    Examples
    --------
    >>> table = pd.DataFrame({"site": ["A", "A", "A"], "sex": ["F", None, "M"]})
    >>> screen(table).compute(scheduler="sync")["reason"].tolist()
    ["always 'A'", "'F' or 'M'"]
    """
    slack = whole_number("slack", slack)
    if isinstance(table, str | os.PathLike):
        cells = read_table(table)
        table = cells if is_typed(cells) else typed(cells)
    if isinstance(table, pipeline.Job):
        return table.then(partial(screen, slack=slack))
    names = names_of(table)
    # On threads: sending a column to another process takes about as long as counting it.
    common: dict[str, Any] = {"shared": {"slack": slack}, "name": "columns", "releases_gil": True}
    if isinstance(table, pd.DataFrame):
        columns = [column.reset_index(drop=True) for _, column in table.items()]
        return pipeline.map(_judge_column, columns, **common).then(partial(_report, names))
    tallies = pipeline.map_batches(_tally_partition, table, **common).reduce(partial(_merge, slack))
    return tallies.then(partial(_report_tallies, names, slack))


def is_frame(table: Any) -> bool:
    is_lazy = hasattr(type(table), "npartitions") and hasattr(type(table), "select_dtypes")
    return is_lazy or isinstance(table, pd.DataFrame)


def names_of(table: Any) -> pd.Index:
    if not is_frame(table):
        raise InputError(f"table must be a pandas or Dask DataFrame, not a {type(table).__name__}.")
    names = table.columns
    if names.has_duplicates:
        twice = names[names.duplicated()].tolist()[0]
        raise InputError(f"The table has two columns named {twice!r}. Rename one.")
    return names


def _judge_column(column: pd.Series, slack: int) -> Verdict:
    return counting.judge(counting.tally(column), slack)


def _tally_partition(partition: pd.DataFrame, slack: int) -> list[Tally]:
    pipeline.count(rows=len(partition))
    return [counting.trimmed(counting.tally(column), slack) for _, column in partition.items()]


def _merge(slack: int, left: list[Tally], right: list[Tally]) -> list[Tally]:
    return [counting.trimmed(counting.merged(*two), slack) for two in zip(left, right, strict=True)]


def _report_tallies(names: pd.Index, slack: int, tallies: list[Tally]) -> pd.DataFrame:
    return _report(names, [counting.judge(counted, slack) for counted in tallies])


def _report(names: pd.Index, verdicts: list[Verdict]) -> pd.DataFrame:
    columns = {
        "distinct": pd.array([x.distinct for x in verdicts], "Int64"),
        "missing": pd.array([x.missing for x in verdicts], "int64"),
        **{kind: pd.array([x.kind == kind for x in verdicts], "bool") for kind in KINDS},
        "reason": pd.array([x.reason for x in verdicts], "string"),
    }
    return pd.DataFrame(columns, index=names)
