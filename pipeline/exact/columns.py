"""The pandas type that holds all the values of some columns."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from shoal.pipeline.exact import dtypes
from shoal.pipeline.exact.dtypes import NoCommonType

_REFUSALS = (TypeError, ValueError, OverflowError, NotImplementedError)


def unified(
    columns: Sequence[pd.Series], *, objects: bool = False, subject: str = ""
) -> list[pd.Series]:
    """Return the columns in one type. Different kinds, such as numbers and text, become objects."""
    filled = {n: column for n, column in enumerate(columns) if len(column)} or {0: columns[0]}
    first, *others = (column.dtype for column in filled.values())
    alike = all(is_same(first, dtype) for dtype in others)
    for dtype in [first] if alike else _candidates(list(filled.values())):
        with suppress(NoCommonType):
            return [converted(column, dtype) for column in columns]
    if objects:
        return [converted(column, np.dtype(object)) for column in columns]
    raise NoCommonType({n: column.dtype for n, column in filled.items()}, subject)


def converted(column: pd.Series, dtype: Any) -> pd.Series:
    """Return a column in another type, or raise `NoCommonType` if a value would change."""
    if is_same(column.dtype, dtype):
        return column
    with suppress(*_REFUSALS):
        if (values := _values_as(_plain(column), dtype)) is not None:
            return pd.Series(values, column.index, dtype, column.name, copy=False)
    raise NoCommonType({0: column.dtype, 1: dtype})


def is_same(one: Any, other: Any) -> bool:
    """Compare types. To pandas, categories in another order are the same."""
    if one is other:
        return True
    if isinstance(one, pd.CategoricalDtype) and isinstance(other, pd.CategoricalDtype):
        ours, theirs = one.categories, other.categories
        return one.ordered == other.ordered and ours.dtype == theirs.dtype and ours.equals(theirs)
    return type(one) is type(other) and bool(one == other)


def nullable(dtype: Any) -> Any:
    """Return the type that has the same values and also a missing one."""
    dtype = dtype.subtype if isinstance(dtype, pd.SparseDtype) else dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biu":
        return pd.array(np.empty(0, dtype)).dtype
    return dtype


def blanks(dtype: Any, index: pd.Index) -> pd.Series:
    """Return a column of missing values, in a `nullable` type."""
    return pd.Series(np.nan if dtype == np.dtype(object) else None, index, dtype)


def as_column(index: pd.Index) -> pd.Series:
    flat = index.to_flat_index()
    return pd.Series(flat, dtype=flat.dtype, copy=False)


def as_index(column: pd.Series) -> pd.Index:
    return pd.Index(column, dtype=column.dtype, tupleize_cols=False)


def _candidates(columns: list[pd.Series]) -> Iterator[Any]:
    # A column of None or NaN alone has the type that pandas had to guess.
    valued = [column for column in columns if column.notna().any()] or columns
    if all(isinstance(column.dtype, pd.CategoricalDtype) for column in valued):
        yield from common_categories([x.dtype for x in columns if x.dtype == "category"])
        return
    valued = [_plain(column) for column in valued]
    if all(_is_number(column.dtype) for column in valued):
        yield from _numbers([x.dtype for x in map(_plain, columns) if _is_number(x.dtype)])
        return
    with suppress(*_REFUSALS):
        examples = {column.dtype: column.dropna().iloc[:1] for column in valued}
        yield pd.concat([x for x in examples.values() if len(x)]).dtype
    yield from dict.fromkeys(column.dtype for column in valued)
    yield np.dtype(object)


def _numbers(types: list[Any]) -> Iterator[Any]:
    for dtype in dtypes.candidates([_numpy_type(own) for own in types]):
        if dtype.kind != "c" and any(isinstance(own, pd.ArrowDtype) for own in types):
            yield pd.ArrowDtype(pa.from_numpy_dtype(dtype))
        elif dtype.kind != "c" and not all(isinstance(own, np.dtype) for own in types):
            yield pd.array(np.empty(0, dtype)).dtype
        else:
            yield from (dtype, nullable(dtype))


def common_categories(types: list[pd.CategoricalDtype]) -> Iterator[pd.CategoricalDtype]:
    """Yield the union: sorted if each is, as when it was inferred, and else in the order given."""
    alike = unified([as_column(dtype.categories) for dtype in types], objects=True)
    lists, union = list(map(as_index, alike)), as_index(pd.concat(alike)).unique()
    if len(longest := max(lists, key=len)) == len(union):
        union = longest
    elif all(own.is_monotonic_increasing for own in lists):
        with suppress(TypeError):
            union = union.sort_values()
    ordered = all(dtype.ordered for dtype in types)
    if not ordered or all((np.diff(union.get_indexer(own)) > 0).all() for own in lists):
        yield pd.CategoricalDtype(union, ordered)


def _plain(column: pd.Series) -> pd.Series:
    """Return the values of a sparse or categorical column."""
    if isinstance(column.dtype, pd.SparseDtype):
        return column.sparse.to_dense()
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return column
    categories = as_column(column.cat.categories)
    categories = categories.astype(nullable(categories.dtype)) if column.hasnans else categories
    values = categories.array.take(column.cat.codes.to_numpy(), allow_fill=True)
    return pd.Series(values, column.index, categories.dtype, column.name)


def _values_as(column: pd.Series, dtype: Any) -> Any:
    if isinstance(dtype, pd.CategoricalDtype):
        known, wanted = unified([as_column(dtype.categories), column], objects=True)
        codes = as_index(known).get_indexer(as_index(wanted))
        is_whole = not ((codes < 0) & column.notna().to_numpy()).any()
        return pd.Categorical.from_codes(codes, dtype=dtype) if is_whole else None
    if isinstance(dtype, pd.SparseDtype):
        return pd.arrays.SparseArray(converted(column, dtype.subtype), dtype=dtype)
    if dtype == np.dtype(object):
        return column.astype(object).array
    present = column.dropna()
    if len(present) < len(column) and nullable(dtype) != dtype:
        return None
    if present.empty:
        return blanks(dtype, column.index).array
    return column.astype(dtype).array if _holds(dtype, present) else None


def _holds(dtype: Any, present: pd.Series) -> bool:
    own = present.dtype
    if _is_number(own) and _is_number(dtype):
        return dtypes.holds(_numpy_type(dtype), present.to_numpy(_numpy_type(own)))
    there = present.astype(dtype)
    # The way back alone would let 1 pass for "1", True for 1, and one zone for another.
    before, after = present.iloc[0], there.iloc[0]
    return (
        pd.api.types.is_bool(before) == pd.api.types.is_bool(after)
        and str(getattr(before, "tzinfo", None)) == str(getattr(after, "tzinfo", None))
        and bool(before == after)
        and there.astype(own).equals(present)
    )


def _numpy_type(dtype: Any) -> np.dtype:
    return getattr(dtype, "numpy_dtype", dtype)


def _is_number(dtype: Any) -> bool:
    return isinstance(_numpy_type(dtype), np.dtype) and _numpy_type(dtype).kind in "iufc"
