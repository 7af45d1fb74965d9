"""Making, joining and searching pandas objects, with their values, types and labels."""

from collections.abc import Iterable, Sequence, Sized
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from shoal.pipeline.exact.columns import (
    as_column,
    as_index,
    blanks,
    converted,
    is_same,
    nullable,
    unified,
)
from shoal.pipeline.exact.dtypes import holds
from shoal.pipeline.exact.plain import column_types, has_labels


def series(values: Iterable[Any]) -> pd.Series:
    """Do as `pd.Series` does with a list, but keep as objects what it would round."""
    given = list(values)
    objects = pd.Series(np.fromiter(given, object, len(given)), dtype=object)
    types = set(map(type, given))
    if any(issubclass(own, Sized) and not issubclass(own, str | bytes) for own in types):
        return objects
    found = pd.Series(given) if given else objects
    if found.dtype.kind in "fc" and any(issubclass(own, Integral) for own in types):
        largest = max(abs(int(x)) for x in given if isinstance(x, Integral))
        return found if holds(found.dtype, np.array(largest)) else objects
    return found


def index(labels: Iterable[Any]) -> pd.Index:
    """Return labels as an index. A tuple is one label."""
    return as_index(series(labels))


def positions(wanted: pd.Index, known: pd.Index) -> np.ndarray:
    """Return where each wanted label is among the known, which are distinct, or -1."""
    if isinstance(known, pd.MultiIndex) or isinstance(wanted, pd.MultiIndex):
        known, wanted = known.to_flat_index(), wanted.to_flat_index()
    if not is_same(wanted.dtype, known.dtype):
        known, wanted = map(as_index, unified([as_column(known), as_column(wanted)], objects=True))
    return known.get_indexer(wanted)


def append(indexes: Sequence[pd.Index], *, objects: bool = False) -> pd.Index:
    """Join indexes."""
    filled = [own for own in indexes if len(own)] or [indexes[0]]
    first = filled[0]
    # pandas would guess the type of objects anew.
    is_typed = first.dtype != object or isinstance(first, pd.MultiIndex)
    if is_typed and all(are_same(level_types(own), level_types(first)) for own in filled):
        return first.append(filled[1:])
    by_level = all(isinstance(x, pd.MultiIndex) and x.nlevels == first.nlevels for x in filled)
    if by_level:
        indexes = [own if len(own) else first[:0] for own in indexes]
        levels = [[level_values(own, n) for own in indexes] for n in range(first.nlevels)]
        return pd.MultiIndex.from_arrays([append(level, objects=objects) for level in levels])
    columns = unified([as_column(own) for own in indexes], objects=objects, subject="the index")
    joined = as_index(pd.concat([column for column in columns if len(column)] or columns[:1]))
    return joined.rename(first.name if all(own.name == first.name for own in filled) else None)


def concat(parts: Sequence[Any], *, objects: bool = False, ignore_index: bool = False) -> Any:
    """Join frames, or series, by rows. Integers and booleans that some frames lack are nullable."""
    filled = [part for part in parts if len(part)] or [parts[0]]
    first = filled[0]
    parts = [part if len(part) else first.iloc[:0] for part in parts]
    if first.ndim == 1:
        alike = unified(parts, objects=objects)
    elif all(are_alike(frame, first) for frame in filled):
        alike = parts
    else:
        alike = _unified_frames(parts, objects)
    joined = pd.concat([part for part in alike if len(part)] or [first], ignore_index=True)
    if not ignore_index:
        joined.index = append([part.index for part in parts], objects=objects)
    return joined


def _unified_frames(frames: Sequence[pd.DataFrame], objects: bool) -> list[pd.DataFrame]:
    names = frames[0].columns
    if not all(frame.columns.equals(names) for frame in frames):
        names = append([frame.columns for frame in frames], objects=True).unique()
    by_name = zip(*(columns_of(frame, names) for frame in frames), strict=True)
    columns = []
    for name, found in zip(names, by_name, strict=True):
        given = [pd.Series() if column is None else column for column in found]
        alike = unified(given, objects=objects, subject=f"column {name!r}")
        if any(column is None and len(frame) for column, frame in zip(found, frames, strict=True)):
            dtype = nullable(alike[0].dtype)
            pairs = zip(alike, frames, strict=True)
            alike = [
                converted(x, dtype) if len(x) else blanks(dtype, own.index) for x, own in pairs
            ]
        columns.append(alike)
    return [frame_of([x[n] for x in columns], frame, names) for n, frame in enumerate(frames)]


def columns_of(frame: pd.DataFrame, names: pd.Index) -> list[pd.Series | None]:
    """Return the column of each name, or None."""
    columns = [column for _, column in frame.items()]
    if frame.columns.equals(names):
        return columns
    if not frame.columns.is_unique:
        raise ValueError("their columns differ, and two of them have one name")
    return [None if n < 0 else columns[n] for n in positions(names, frame.columns)]


def frame_of(columns: list[pd.Series], like: pd.DataFrame, names: pd.Index) -> pd.DataFrame:
    bare = {n: column.reset_index(drop=True) for n, column in enumerate(columns)}
    frame = pd.DataFrame(bare, pd.RangeIndex(len(like)), copy=False)
    frame.index, frame.columns = like.index, names
    return like._constructor(frame).__finalize__(like)  # Keeps a subclass, and `attrs`.


def label_levels(frame: pd.DataFrame) -> list[int]:
    """Return the levels of a frame's index that are data, and have no column of their name."""
    names = enumerate(frame.index.names)
    return [n for n, x in names if x not in frame and has_labels(level_values(frame.index, n))]


def level_values(labels: pd.Index, number: int) -> pd.Index:
    """Return one level's values. With a gap among them, pandas would make floats of integers."""
    if not isinstance(labels, pd.MultiIndex):
        return labels
    level, codes = labels.levels[number], labels.codes[number]
    level = level.astype(nullable(level.dtype)) if (codes < 0).any() else level
    return pd.Index(level.array.take(codes, allow_fill=True), level.dtype, name=level.name)


def level_types(labels: pd.Index) -> list[Any]:
    return [level.dtype for level in getattr(labels, "levels", [labels])]


def are_alike(one: pd.DataFrame, other: pd.DataFrame) -> bool:
    return one.columns.equals(other.columns) and are_same(column_types(one), column_types(other))


def are_same(types: list[Any], others: list[Any]) -> bool:
    return len(types) == len(others) and all(map(is_same, types, others))
