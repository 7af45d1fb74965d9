"""The columns that a table is written with, and the one layout that holds all of several parts.

The result is the same however the rows are divided into parts. Errors are `ValueError`.
"""

import functools
import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shoal.pipeline.exact import arrow, columns, frames
from shoal.pipeline.exact.plain import has_labels
from shoal.pipeline.exact.rows import Rows, Table


class Categories(bytes):
    """A JSON list. Every part may have the same long one, which a process then holds once."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _categories, (bytes(self),)


@functools.lru_cache(32)
def _categories(content: bytes) -> Categories:
    return Categories(content)


class Column(NamedTuple):
    label: Any
    type: pa.DataType
    #: pandas' type, where it would choose another for Arrow's.
    dtype: Any = None
    categories: Categories | None = None
    # The rest is what a part's values say of the type that they need.
    is_blank: bool = False
    has_gaps: bool = False
    #: Two values, with the least and the greatest integers and times.
    extremes: tuple[Any, ...] = ()


class Layout(NamedTuple):
    columns: tuple[Column, ...] = ()
    #: The levels of an index that is data. A table has them after its columns.
    levels: tuple[Column, ...] = ()
    #: The names of the levels of the columns' labels.
    axis: tuple[Any, ...] = (None,)


def laid_out(
    given: Table, from_series: Callable[[pd.Series], pa.Array] = arrow.from_series, where: str = ""
) -> tuple[pa.Table, Layout]:
    """Return a table in Arrow's types, and its layout."""
    named: list[tuple[Any, Any]]
    levels, axis = [], (None,)
    if isinstance(given, pa.Table):
        named, convert = list(zip(given.column_names, given.columns, strict=True)), pa.chunked_array
    elif isinstance(given, Rows):
        named, convert = list(given.items()), arrow.from_cells
    else:
        named, convert, axis = list(given.items()), from_series, tuple(given.columns.names)
        if has_labels(labels := given.index):
            each = (frames.level_values(labels, n) for n in range(labels.nlevels))
            levels = [(level.name, columns.as_column(level)) for level in each]
        if len(given) and not (named or levels):
            raise ValueError("it has rows, but no columns")
    names = [field_name(label) for label, _ in named]
    if len(set(names)) < len(names):
        raise ValueError(f"two of its columns are named {max(names, key=names.count)!r}")
    arrays, found = [], []
    for number, (label, values) in enumerate([*named, *levels]):
        try:
            arrays.append(array := _canonical(convert(values)))
        except arrow.REFUSALS as error:
            what = f"column {label!r}" if number < len(named) else "the index"
            raise ValueError(f"{what} has no one type{where}: {error}") from None
        found.append(_described(label, array, getattr(values, "dtype", None)))
    layout = Layout(tuple(found[: len(named)]), tuple(found[len(named) :]), axis)
    return pa.table(arrays, [*names, *[""] * len(levels)]), layout


def unified(layouts: Iterable[Layout]) -> Layout:
    """Return the layout for parts that have these, in order. Columns are matched by name."""
    distinct = list(dict.fromkeys(layouts)) or [Layout()]
    if len({len(layout.levels) for layout in distinct}) > 1:
        found = dict.fromkeys(repr([x.label for x in layout.levels]) for layout in distinct)
        raise ValueError(f"its parts' indexes have the levels {' and '.join(found)}")
    by_name: dict[str, list[Column]] = {}
    for column in (column for layout in distinct for column in layout.columns):
        by_name.setdefault(field_name(column.label), []).append(column)
    own = [
        _common(each, f"column {each[0].label!r}", is_lacking=len(each) < len(distinct))
        for each in by_name.values()
    ]
    levels = [
        _common(each, "the index")._replace(label=_agreed([x.label for x in each], None))
        for each in zip(*(layout.levels for layout in distinct), strict=True)
    ]
    return Layout(tuple(own), tuple(levels), _agreed([x.axis for x in distinct], (None,)))


@functools.lru_cache(32)
def schema_of(layout: Layout) -> pa.Schema:
    """Return a unified layout's schema, with pandas' note of its types and labels."""
    like = pd.DataFrame(dict(enumerate(map(_empty, layout.columns))))
    labels = [column.label for column in layout.columns]
    if len(layout.axis) > 1:
        like.columns = pd.MultiIndex.from_tuples(labels, names=layout.axis)
    else:
        kept = frames.index(labels)
        is_kept = kept.dtype.kind in "iufM" and not kept.hasnans
        like.columns = pd.Index(kept if is_kept else map(field_name, labels), name=layout.axis[0])
    if levels := [columns.as_index(_empty(x)).rename(x.label) for x in layout.levels]:
        like.index = pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0]
    # Told to leave the index out, Arrow would also forget what the columns' labels were.
    found = pa.Schema.from_pandas(like, preserve_index=bool(levels) or None)
    note = found.pandas_metadata | ({} if levels else {"index_columns": []})
    types = [column.type for column in (*layout.columns, *layout.levels)]
    return pa.schema(zip(found.names, types, strict=True), {"pandas": json.dumps(note)})


def conformed(table: pa.Table, layout: Layout) -> pa.Table:
    """Return a part in a unified layout, with nulls in the columns that it lacks."""
    count = table.num_columns - len(layout.levels)
    own = dict(zip(table.column_names[:count], table.columns, strict=False))
    given = [own.get(field_name(column.label)) for column in layout.columns] + table.columns[count:]
    arrays, lacking = [], pa.chunked_array([pa.nulls(table.num_rows)])
    for array, column in zip(given, (*layout.columns, *layout.levels), strict=True):
        try:
            arrays.append(_cast(lacking if array is None else array, column))
        except pa.ArrowException as error:
            raise ValueError(f"column {column.label!r} has no one type: {error}") from None
    return pa.table(arrays, schema=schema_of(layout))


def field_name(label: Any) -> str:
    """Spell a label as Arrow does."""
    return str(tuple(map(field_name, label)) if isinstance(label, tuple) else label)


def _canonical(array: Any) -> Any:
    """Parquet keeps only categories of text, and the width of their codes means nothing."""
    if not pa.types.is_dictionary(own := array.type):
        return array
    if own.value_type not in (pa.string(), pa.large_string()):
        return array.cast(own.value_type)
    array = array.cast(pa.dictionary(pa.int32(), pa.string(), own.ordered))
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _described(label: Any, array: Any, dtype: Any) -> Column:
    own, gaps, categories = array.type, array.null_count, None
    if own in (pa.float32(), pa.float64()):
        gaps += pc.sum(pc.is_nan(array), min_count=0).as_py()
    if pa.types.is_dictionary(own):
        categories = Categories(json.dumps(array.dictionary.to_pylist()).encode())
    extremes = tuple(x for pick in (pc.min, pc.max) if (x := _extreme(array, pick)) is not None)
    dtype = None if categories else _noted(dtype)
    return Column(label, own, dtype, categories, gaps == len(array), gaps > 0, extremes)


def _common(parts: Sequence[Column], subject: str, *, is_lacking: bool = False) -> Column:
    valued = [x for x in parts if not x.is_blank]
    valued = valued or [x for x in parts if x.type != pa.null()][:1] or [parts[0]]
    if all(x.categories for x in valued):
        return _categorical([x for x in parts if x.categories], subject)
    # NaN among numbers is a number. Among other values it is how pandas marks a gap.
    are_numbers = all(_is_number(x.type) for x in valued)
    speaking = [x for x in parts if _is_number(x.type)] if are_numbers else valued
    own, *others = types = list(dict.fromkeys(x.type for x in speaking))
    if others:
        bound = [x for x in valued if x.extremes]
        try:
            own = arrow.common_type(types, lambda: (pa.array(x.extremes, x.type) for x in bound))
        except TypeError as error:
            raise ValueError(f"{subject} has no one type: {error}") from None
    noted = [x.dtype for x in speaking if x.dtype is not None]
    has_gaps = is_lacking or any(x.has_gaps for x in parts)
    dtype = next((x.dtype for x in speaking if x.dtype is not None and x.type == own), None)
    if any(isinstance(x, pd.ArrowDtype) for x in noted):
        dtype = _noted(pd.ArrowDtype(own))
    elif (are_numbers and noted) or (has_gaps and (pa.types.is_integer(own) or own == pa.bool_())):
        dtype = pd.array(np.empty(0, own.to_pandas_dtype())).dtype
    return Column(parts[0].label, own, dtype)


def _categorical(parts: list[Column], subject: str) -> Column:
    first, *others = distinct = list(dict.fromkeys((x.type, x.categories) for x in parts))
    if not others:
        return Column(parts[0].label, first[0], categories=first[1])
    types = [pd.CategoricalDtype(json.loads(x or ""), own.ordered) for own, x in distinct]
    if (union := next(columns.common_categories(types), None)) is None:
        raise ValueError(f"the orders of the categories of {subject} conflict")
    own = pa.dictionary(pa.int32(), pa.string(), union.ordered)
    return Column(
        parts[0].label, own, None, Categories(json.dumps(list(union.categories)).encode())
    )


def _cast(array: Any, column: Column) -> Any:
    if column.categories:
        known = pa.array(json.loads(column.categories), pa.string())
        if array.type == column.type and all(x.dictionary.equals(known) for x in array.chunks):
            return array
        texts = pa.chunked_array(arrow.cast(array, pa.string()))
        codes = pc.index_in(texts, known).combine_chunks()
        return pa.DictionaryArray.from_arrays(codes, known, ordered=column.type.ordered)
    if pa.types.is_floating(array.type) and pa.types.is_integer(column.type):
        array = pc.if_else(pc.is_nan(array), None, array)
    return array if array.type == column.type else arrow.cast(array, column.type)


def _empty(column: Column) -> pd.Series:
    if column.categories:
        return pd.Series(
            dtype=pd.CategoricalDtype(json.loads(column.categories), column.type.ordered)
        )
    if column.dtype is not None:
        return pd.Series(dtype=column.dtype)
    return pa.nulls(0, column.type).to_pandas()


def _noted(dtype: Any) -> Any:
    """Return a type that pandas restores only if it is told. It cannot read every name back."""
    if not hasattr(dtype, "__from_arrow__") or hasattr(dtype, "tz") or dtype.name == "str":
        return None
    with suppress(TypeError, NotImplementedError):
        pd.api.types.pandas_dtype(str(dtype))
        return dtype
    return None


def _extreme(array: Any, pick: Any) -> Any:
    own = array.type
    if pa.types.is_struct(own):
        return tuple(_extreme(field, pick) for field in array.flatten())
    if pa.types.is_list(own) or pa.types.is_large_list(own):
        return (_extreme(pc.list_flatten(array), pick),)
    if pa.types.is_timestamp(own) or pa.types.is_duration(own):
        array = array.cast(pa.int64())
    return pick(array).as_py() if pa.types.is_integer(array.type) else None


def _agreed(values: list[Any], otherwise: Any) -> Any:
    return values[0] if len(set(values)) == 1 else otherwise


def _is_number(own: pa.DataType) -> bool:
    return pa.types.is_integer(own) or pa.types.is_floating(own)
