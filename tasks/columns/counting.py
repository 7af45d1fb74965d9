"""Counting a column's values, in parts that can be merged, and judging it by the counts."""

from collections.abc import Mapping, Set
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_float_dtype

from shoal.pipeline import exact

KINDS = ("constant", "binary", "presence", "identifier")
#: A partitioned column's values are kept beyond this many only while it may be an identifier.
MOST_VALUES = 10_000


# Checkpoints hold tallies and verdicts, so these classes keep their place and their fields.
class Tally(NamedTuple):
    rows: int
    missing: int
    #: The distinct values that are present, or None once there are too many to be of use.
    values: pd.Series | None
    categorical: bool

    @property
    def repeats(self) -> int:
        """The rows that hold what an earlier one does. Merging can only add to them."""
        assert self.values is not None
        return self.rows - len(self.values) - bool(self.missing)


class Verdict(NamedTuple):
    distinct: int | None
    missing: int
    kind: str = ""
    reason: str = ""


def tally(column: pd.Series) -> Tally:
    categorical = isinstance(column.dtype, pd.CategoricalDtype)
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if is_float_dtype(column.dtype):  # Arrow tells NaN from null, and 0.0 from -0.0.
        column = pd.Series(column.to_numpy(np.float64, na_value=np.nan))
    present = column.dropna()
    try:
        # Sorting floats is several times as quick as hashing them.
        distinct = np.unique(present) if present.dtype == np.float64 else present.unique()
        values = pd.Series(distinct, dtype=present.dtype)
    except (TypeError, NotImplementedError):  # Cells that hold lists or dicts.
        values = pd.Series(list(dict.fromkeys(map(_frozen, present))), dtype=object)
    if categorical:  # Each partition may have categories of its own.
        values = values.astype(column.dtype.categories.dtype)
    return Tally(len(column), len(column) - len(present), values, categorical)


def _frozen(cell: Any) -> Any:
    if isinstance(cell, np.ndarray):
        cell = cell.tolist()
    if isinstance(cell, Mapping):
        return frozenset((key, _frozen(value)) for key, value in cell.items())
    if isinstance(cell, list | tuple):
        return tuple(map(_frozen, cell))
    if isinstance(cell, float) and cell != cell:
        return None
    if isinstance(cell, bytearray):
        return bytes(cell)
    return frozenset(cell) if isinstance(cell, Set) else cell


def merged(left: Tally, right: Tally) -> Tally:
    values = None
    if left.values is not None and right.values is not None:
        parts = [left.values, right.values]
        values = exact.concat(parts, objects=True, ignore_index=True).drop_duplicates()
    rows, missing = left.rows + right.rows, left.missing + right.missing
    return Tally(rows, missing, values, left.categorical or right.categorical)


def trimmed(counted: Tally, slack: int) -> Tally:
    """Forget values that can decide nothing, so that a large frame is never gathered."""
    values = counted.values
    if values is None or len(values) <= MOST_VALUES:
        return counted
    is_measure = values.dtype.kind in "fcmM" and not counted.categorical
    return counted._replace(values=None) if is_measure or counted.repeats > slack else counted


def judge(counted: Tally, slack: int) -> Verdict:
    rows, missing, values, _ = counted
    if values is None:
        return Verdict(None, missing)
    shown = [_brief(value) for value in values[:2].tolist()]
    if not shown:
        kind, reason = "constant", "always missing" if rows else "no rows"
    elif len(values) == 1 and not missing:
        kind, reason = "constant", f"always {shown[0]}"
    elif len(values) == 1:
        kind, reason = "presence", f"{shown[0]} or missing"
    elif len(values) == 2:
        kind, reason = "binary", " or ".join(sorted(shown))
    else:
        reason = _why_identifier(counted, values, slack)
        kind = "identifier" if reason else ""
    return Verdict(len(values), missing, kind, reason)


def _why_identifier(counted: Tally, values: pd.Series, slack: int) -> str:
    # In a short table, nearly every column would be within the slack.
    if counted.rows <= 2 * slack or counted.repeats > min(slack, counted.rows / 10):
        return ""
    if counted.categorical or _holds_text(values):
        return f"{len(values):,} different values in {counted.rows:,} rows"
    if len(values) == counted.rows and infer_dtype(values) == "integer":
        first, last = int(values.min()), int(values.max())
        if last - first == counted.rows - 1:
            return f"numbers the rows from {first} to {last}"
    return ""


def _holds_text(values: pd.Series) -> bool:
    return values.dtype.kind in "OSU" and any(isinstance(x, str | bytes | UUID) for x in values)


def _brief(value: Any) -> str:
    text = repr(value + 0.0 if isinstance(value, float) else value)  # Adding makes -0.0 into 0.0.
    return text if len(text) <= 40 else f"{text[:37]}..."
