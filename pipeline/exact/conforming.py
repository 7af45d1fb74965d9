"""Fitting a frame to columns and types that were declared before it was computed."""

from typing import Any

import numpy as np
import pandas as pd
from dask.dataframe.utils import UNKNOWN_CATEGORIES

from shoal.pipeline.errors import describe
from shoal.pipeline.exact import frames
from shoal.pipeline.exact.columns import as_column, as_index, blanks, converted
from shoal.pipeline.exact.dtypes import NoCommonType, type_name


def conformed(part: Any, meta: Any, with_index: bool) -> Any:
    """Return a frame, series or index like `meta`, or raise `ValueError` if it does not fit."""
    form = next(x for x in (pd.DataFrame, pd.Series, pd.Index) if isinstance(meta, x))
    if isinstance(part, list | pd.DataFrame | pd.Series | pd.Index) and not len(part):
        return meta
    if not isinstance(part, form):
        raise ValueError(f"it must be a {form.__name__}, not {describe(part)}")
    if form is pd.Index:
        return _index_like(part, meta)
    part = _as(part, meta.dtype, "it") if form is pd.Series else _frame_like(part, meta)
    return part.set_axis(_index_like(part.index, meta.index)) if with_index else part


def _frame_like(frame: pd.DataFrame, meta: pd.DataFrame) -> pd.DataFrame:
    if frames.are_alike(frame, meta):
        return frame
    if extra := [name for name in frame.columns if name not in meta.columns]:
        raise ValueError(f"it has a further column {extra[0]!r}")
    gaps = blanks(np.dtype(float), frame.index)
    found = zip(frames.columns_of(frame, meta.columns), meta.dtypes.items(), strict=True)
    columns = [
        _as(gaps if x is None else x, dtype, f"column {name!r}") for x, (name, dtype) in found
    ]
    return frames.frame_of(columns, frame, meta.columns)


def _index_like(index: pd.Index, meta: pd.Index) -> pd.Index:
    types = frames.level_types(meta)
    if frames.are_same(types, frames.level_types(index)):
        return index
    if index.nlevels != meta.nlevels:
        raise ValueError(f"its index has {index.nlevels} levels, and not {meta.nlevels}")
    levels = [
        as_index(_as(as_column(frames.level_values(index, n)), dtype, "the index"))
        for n, dtype in enumerate(types)
    ]
    return pd.MultiIndex.from_arrays(levels) if isinstance(meta, pd.MultiIndex) else levels[0]


def _as(column: pd.Series, dtype: Any, subject: str) -> pd.Series:
    if UNKNOWN_CATEGORIES in getattr(dtype, "categories", ()):
        return column.astype("category")
    try:
        return converted(column, dtype)
    except NoCommonType:
        own = type_name(column.dtype) if column.notna().any() else "missing"
        raise ValueError(f"{subject} is {own}, and does not fit {type_name(dtype)}") from None
