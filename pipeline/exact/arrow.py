"""Arrow columns that hold their values exactly. Left alone, Arrow forces each into one type."""

import datetime
import decimal
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from itertools import accumulate, chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shoal.pipeline.exact.arrays import array
from shoal.pipeline.exact.dtypes import NoCommonType, common_dtype
from shoal.pipeline.exact.plain import plain

#: What a column that has no one type raises.
REFUSALS = (pa.ArrowException, OverflowError, TypeError, ValueError)

_KINDS: dict[str, Any] = {
    "boolean": bool | np.bool_,
    "number": int | float | np.number | decimal.Decimal,
    "text": str,
    "bytes": bytes | bytearray,
    "time": datetime.datetime,
    "date": datetime.date,
    "time of day": datetime.time,
    "duration": datetime.timedelta,
    "list": list | tuple | np.ndarray | Set,
    "dict": Mapping,
}
_TEXT, _BYTES = (pa.string(), pa.large_string()), (pa.binary(), pa.large_binary())
#: Arrow would make bytes of text, and floats of decimals.
_NEVER_MIXED = [
    (_TEXT.__contains__, _BYTES.__contains__),
    (pa.types.is_decimal, pa.types.is_floating),
]


def from_series(series: pd.Series) -> pa.Array:
    """Return a column in its own type, where it has one."""
    if series.dtype == object or isinstance(series.dtype, pd.SparseDtype):
        return from_cells(series.tolist())
    is_float = isinstance(series.dtype, np.dtype) and series.dtype.kind == "f"
    column = pa.array(series, from_pandas=not is_float)
    # Parquet keeps only categories of text.
    is_coded = pa.types.is_dictionary(column.type) and column.type.value_type not in _TEXT
    return column.dictionary_decode() if is_coded else column


def from_cells(cells: Sequence[Any]) -> pa.Array:
    """Return Python values as a column of the one type that holds them."""
    types = set(map(type, cells)) - {type(None)}
    if not types <= {int, float, str, bool}:
        cells = [plain(cell) for cell in cells]
        types = set(map(type, cells)) - {type(None)}
    try:
        return _of_one_kind(cells, types)
    except REFUSALS:
        if not any(map(_is_nan, cells)):
            raise
        return from_cells([None if _is_nan(cell) else cell for cell in cells])  # pandas' blanks.


def is_blank(column: pa.Array) -> bool:
    """Tell whether a column has only nulls and NaN, which say nothing of its type."""
    may_be_nan = column.type in (pa.float32(), pa.float64())
    return pc.all(column.is_null(nan_is_null=may_be_nan), min_count=0).as_py()


def common_type(types: Sequence[pa.DataType], columns: Callable[[], Iterable[pa.Array]]) -> Any:
    """Return the type to which all of a column's parts can be cast. They may be read again."""
    if not all(map(pa.types.is_dictionary, types)):
        types = [own.value_type if pa.types.is_dictionary(own) else own for own in types]
    if all(getattr(own, "tz", None) for own in types) and len({own.tz for own in types}) > 1:
        types = [pa.timestamp(own.unit, "UTC") for own in types]
    mixed = TypeError(f"it mixes {' and '.join(map(str, types))}")
    found = [leaf for own in types for leaf in leaves(own)]
    for tests in _NEVER_MIXED:
        if set.intersection(*({path for path, own in found if test(own)} for test in tests)):
            raise mixed
    with suppress(pa.ArrowException):
        schemas = [pa.schema([("column", own)]) for own in types]
        widest = pa.unify_schemas(schemas, promote_options="permissive")[0].type
        paths = dict(leaves(widest)).keys()
        for candidate in [widest, *(own for own in types if dict(leaves(own)).keys() == paths)]:
            with suppress(pa.ArrowException):
                for column in columns():
                    cast(column, candidate)
                return candidate
    raise mixed


def cast(column: pa.Array, to: pa.DataType) -> pa.Array:
    """Convert a column, or raise an error if a value would change."""
    if column.type != to and not pa.types.is_floating(to) and is_blank(column):
        return pa.nulls(len(column), to)
    return column.cast(to)


def leaves(own: pa.DataType, path: tuple[str, ...] = ()) -> Iterator[tuple[Any, pa.DataType]]:
    if pa.types.is_struct(own):
        for field in own:
            yield from leaves(field.type, (*path, field.name))
    elif hasattr(own, "value_type"):
        yield from leaves(own.value_type, path)
    else:
        yield path, own


def _of_one_kind(cells: Sequence[Any], types: set[type]) -> pa.Array:
    kinds = {
        next((name for name, kind in _KINDS.items() if issubclass(own, kind)), "other values")
        for own in types
    }
    if len(kinds) > 1:
        raise TypeError(f"it mixes {' and '.join(sorted(kinds))}")
    if kinds == {"number"} and decimal.Decimal not in types:
        return _numbers(cells, types)
    if kinds & {"time", "time of day", "duration"}:
        return _times(cells, kinds.pop())
    if kinds == {"list"}:
        return _lists(cells, types)
    return _structs(cells) if kinds == {"dict"} else pa.array(cells)


def _numbers(cells: Sequence[Any], types: set[type]) -> pa.Array:
    if len(types) == 1:
        with suppress(OverflowError):
            return pa.array(cells)
    try:
        dtype = common_dtype([array([x for x in cells if type(x) is own]) for own in types])
    except NoCommonType:
        dtype = np.dtype(object)
    if dtype.kind not in "iuf":
        raise TypeError("no type of number holds them all")
    number = float if dtype.kind == "f" else int
    values = np.array([0 if cell is None else number(cell) for cell in cells], dtype)
    return pa.array(values, mask=np.array([cell is None for cell in cells]))


def _times(cells: Sequence[Any], kind: str) -> pa.Array:
    present = [cell for cell in cells if cell is not None]
    zones = {str(getattr(cell, "tzinfo", None)) for cell in present}
    if zones != {"None"} and ("None" in zones or kind == "time of day"):
        raise TypeError(f"it mixes {kind} and time with a zone")
    column = pa.array(cells)
    is_fine = any(getattr(x, "nanosecond", 0) or getattr(x, "nanoseconds", 0) for x in present)
    if not is_fine and len(zones) == 1:
        return column
    if kind == "duration":
        return pa.array(cells, pa.duration("ns"))
    zone = "UTC" if len(zones) > 1 else column.type.tz
    return pa.array(cells, pa.timestamp("ns" if is_fine else "us", zone))


def _lists(cells: Sequence[Any], types: set[type]) -> pa.Array:
    present = [cell for cell in cells if cell is not None]
    if types == {np.ndarray} and len({cell.dtype for cell in present}) == 1:
        values = pa.array(np.concatenate(present))
    else:
        values = from_cells(list(chain.from_iterable(present)))
    ends = accumulate((0 if cell is None else len(cell) for cell in cells), initial=0)
    return pa.ListArray.from_arrays(pa.array(ends, pa.int32()), values, mask=_gaps(cells))


def _structs(cells: Sequence[Any]) -> pa.Array:
    names = list(dict.fromkeys(name for cell in cells for name in cell or ()))
    if not names or not all(isinstance(name, str) for name in names):
        return pa.array(cells)
    fields = [from_cells([cell.get(name) if cell else None for cell in cells]) for name in names]
    return pa.StructArray.from_arrays(fields, names, mask=_gaps(cells))


def _gaps(cells: Sequence[Any]) -> pa.Array:
    return pa.array([cell is None for cell in cells], pa.bool_())


def _is_nan(cell: Any) -> bool:
    return isinstance(cell, float) and math.isnan(cell)
