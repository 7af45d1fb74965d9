"""Which of a table's columns hold the users, items and values, and the numbers in them."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from shoal._errors import InputError
from shoal.pipeline.io.tables import find_column, is_typed, to_numbers, to_times

#: Names by which the user's, the item's and the value's column are known, wherever they stand.
_USUAL_NAMES = {
    "user": r"(?:user|customer)(?:id)?",
    "item": r"(?:item|product|movie|artist|song|track|book)(?:id)?",
    "value": r"rating|value|count|weight|plays",
}


def is_usual_name(name: Any, kind: str) -> bool:
    """`kind` is "user", "item" or "value"."""
    return bool(re.fullmatch(_USUAL_NAMES[kind], re.sub(r"[\s_-]", "", str(name)), re.I))


def names_a_header(named: list[Any]) -> bool:
    return any(name is not None and not str(name).isdigit() for name in named)


def read_frame(read: Callable[..., pd.DataFrame], named: list[Any]) -> pd.DataFrame:
    """Return the table that `read(header=...)` gives, without the columns that hold no data."""
    has_header = names_a_header(named)
    frame = read(header=has_header or None)
    names = list(frame.columns)
    if names[:2] == ["1", "2"]:
        first = frame.iloc[:1].to_numpy().ravel()
        if all(any(is_usual_name(cell, kind) for cell in first) for kind in ("user", "item")):
            return read(header=True)  # Another column's name is a number, such as $5 or 2024.
        return frame.dropna(axis="columns", how="all")  # Left by trailing separators.
    if names[2:] and names[0] in ("1", "Unnamed: 0") and frame[names[0]].is_unique:
        return frame if names[0] in named else frame.iloc[:, 1:]  # Row numbers from pandas or R.
    # Ids of text make a first row look like a header, but a header's words do not come again.
    may_lack_header = not has_header and not is_typed(frame)
    if may_lack_header and any((frame[name] == name).any() for name in names[:2]):
        return read(header=False)
    return frame


def choose(frame: pd.DataFrame, named: list[Any], source: str) -> list[Any]:
    """Return the names of the user's, item's, value's and time's columns, or None."""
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
        for role, kind in enumerate(_USUAL_NAMES):
            alike = [x for x in spare if is_usual_name(x, kind)]
            if chosen[role] is None and len(alike) == 1:
                chosen[role] = alike[0]
        rest = (name for name in spare if name not in chosen)
        chosen[:3] = [next(rest, None) if name is None else name for name in chosen[:3]]
    if chosen[0] is None or chosen[1] is None:
        raise InputError(
            f"{source} needs a column of users and one of items, but has {list(frame.columns)}."
        )
    return chosen


def finite_numbers(column: pd.Series, source: str, role: str, above: int = 0) -> np.ndarray:
    """`above` is how many rows of the source are above the column's."""
    numbers = to_numbers(column, source)
    if not np.isfinite(numbers).all():
        row = int(np.argmin(np.isfinite(numbers)))
        shown = "missing" if np.isnan(numbers[row]) else f"{numbers[row]:g}"
        raise InputError(
            f"{source}, column {column.name!r}, row {above + row + 1}: the {role} is {shown}. "
            "It must be a finite number."
        )
    return numbers


def times_in(column: pd.Series, source: str) -> np.ndarray:
    first = pd.to_numeric(column.iloc[:1].astype(str).str.replace(",", "."), errors="coerce")
    if first.notna().all():
        times = finite_numbers(column, source, "time")
        if abs(times).max() < 2**53:
            return times
        whole = pd.to_numeric(column, errors="coerce")  # Nanoseconds, which floats would round.
        return whole.to_numpy(np.int64) if whole.dtype.kind == "i" else times
    dates = to_times(column, source)
    if dates.hasnans:
        row = int(np.argmax(dates.isna()))
        raise InputError(f"{source}, column {column.name!r}, row {row + 1}: the time is missing.")
    return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
