"""Schemas: each field's shape and type, and the check of a row against them."""

import datetime
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from shoal._errors import InputError, whole_number
from shoal._imported import is_a
from shoal.pipeline import exact
from shoal.pipeline.errors import describe
from shoal.pipeline.sinks.zarr.codecs import MOST_CHUNK_BYTES, Coding
from shoal.pipeline.sinks.zarr.metadata import name_problem

#: The name of every field's first dimension.
ROWS = "sample"

_TIME_UNITS = [(unit, 1) for unit in ("s", "ms", "us", "ns")]  # Those that xarray works in.
_DEEPEST = 16
_MOST_COMMON_ROWS = 2**24
_TEXT_BYTES = 256  # A guess, for sizing chunks.


@dataclass(frozen=True)
class Tensor:
    """One field of a schema.

    Parameters
    ----------
    shape
        Of one row. `()` is a single value.
    dtype
        A NumPy number or boolean type; `datetime64` or `timedelta64` in s, ms, us or ns; or `str`
        for text of any length.
    chunks
        Rows in a Zarr chunk. By default, as many as fit 8 MiB and leave work for every worker.
    dims
        A name for each axis of `shape`. By default `FIELD_0`, `FIELD_1` and so on.
    compress
        Whether chunks are compressed, with Zstandard.

    Notes
    -----
    Values are never broadcast. 3.0 fits an integer type and 0.1 fits float32, but 2.5 does not fit
    an integer, nor 1e39 float32. A time field refuses text, numbers, time zones and values finer
    than its unit.

    A task writes whole chunks of every field, so give the fields `chunks` that divide one another,
    such as 16 and 64.
    """

    shape: Any = ()
    dtype: Any = "float64"
    chunks: int | None = None
    _: KW_ONLY
    dims: Sequence[str] | None = None
    compress: bool = True

    def __post_init__(self) -> None:
        sides = self.shape if isinstance(self.shape, Sequence) else [self.shape]
        shape = tuple(whole_number("Each side of a Tensor's shape", side, 1) for side in sides)
        object.__setattr__(self, "shape", shape)
        object.__setattr__(self, "dtype", _storable(self.dtype))
        if self.chunks is not None:
            object.__setattr__(self, "chunks", whole_number("chunks", self.chunks, 1))
        if (size := (self.chunks or 1) * row_bytes(self)) > MOST_CHUNK_BYTES:
            advice = "Lower chunks" if size > row_bytes(self) else "Cut a sample into several rows"
            raise InputError(
                f"A chunk would take {size:,} bytes, and must be under 2 GiB. {advice}."
            )
        if self.dims is not None:
            dims = (self.dims,) if isinstance(self.dims, str) else tuple(self.dims)
            names = {dim for dim in dims if isinstance(dim, str) and dim not in ("", ROWS)}
            if not len(names) == len(dims) == len(shape):
                raise InputError(f"dims must give {len(shape)} different names, not {self.dims!r}.")
            object.__setattr__(self, "dims", dims)


def _storable(dtype: Any) -> np.dtype:
    try:
        found = np.dtype(dtype)
    except (TypeError, ValueError):
        raise InputError(f"dtype must be a NumPy type, not {dtype!r}.") from None
    if found.kind not in "biufcUMm" or found.char in "gG":
        raise InputError(f"A Tensor holds numbers, booleans, times or str, and not {found}.")
    if found.kind in "Mm" and np.datetime_data(found) not in _TIME_UNITS:
        example = found.name.partition("[")[0] + "[s]"
        raise InputError(f"{found} needs the unit s, ms, us or ns, as in {example!r}.")
    return found.newbyteorder("<")


#: By path, such as "meta/label".
Fields = dict[str, Tensor]


def is_text(field: Tensor) -> bool:
    return field.dtype.kind == "U"


def coding_of(field: Tensor) -> Coding:
    return Coding(np.dtype(object) if is_text(field) else field.dtype, field.compress)


def row_bytes(field: Tensor) -> int:
    return math.prod(field.shape) * (_TEXT_BYTES if is_text(field) else field.dtype.itemsize)


def dimensions(path: str, field: Tensor) -> tuple[str, ...]:
    own = (f"{path.replace('/', '_')}_{axis}" for axis in range(len(field.shape)))
    return ROWS, *(field.dims or own)


def fields_of(schema: Any) -> Fields:
    """Check a schema, and flatten its groups."""
    fields, sizes = dict(_leaves(schema, "")), dict[str, int]()
    for path, field in fields.items():
        for dim, size in zip(dimensions(path, field)[1:], field.shape, strict=True):
            if sizes.setdefault(dim, size) != size:
                raise InputError(f"The dimension {dim!r} has two sizes, {sizes[dim]} and {size}.")
    chunks = sorted({field.chunks or 1 for field in fields.values()})
    if math.lcm(*chunks) > max(_MOST_COMMON_ROWS, *chunks):
        raise InputError(
            f"A task writes whole chunks of every field, and their least common multiple is over "
            f"{_MOST_COMMON_ROWS:,} rows. Give chunks that divide one another, such as 16 and 64."
        )
    return fields


def _leaves(group: Any, prefix: str) -> Iterator[tuple[str, Tensor]]:
    if not isinstance(group, Mapping) or not group:
        what = f"The field {prefix[:-1]!r} must be a Tensor or" if prefix else "A schema must be"
        raise InputError(f"{what} a dict of Tensors, not {describe(group)}.")
    if prefix.count("/") > _DEEPEST:
        raise InputError(f"The schema's groups are nested over {_DEEPEST} deep, in {prefix:.80}.")
    for name, inner in group.items():
        if problem := name_problem(name):
            raise InputError(f"{name!r:.80} cannot name a field, as it {problem}.")
        if isinstance(inner, Tensor):
            yield prefix + name, inner
        else:
            yield from _leaves(inner, f"{prefix}{name}/")


def nested(row: Mapping[str, Any]) -> dict[str, Any]:
    """Turn paths back into groups."""
    root: dict[str, Any] = {}
    for path, value in row.items():
        *groups, name = path.split("/") if isinstance(path, str) else [path]
        inner = root
        for group in groups:
            inner = inner.setdefault(group, {})
        inner[name] = value
    return root


class RowError(Exception):
    """A row does not fit its schema. The caller knows which sample gave it."""


def checked_row(fields: Fields, row: Any) -> dict[str, np.ndarray]:
    """Return each field's value as an array of its type."""
    if not isinstance(row, Mapping):
        raise RowError(f"a row must be a dict, not {describe(row)}")
    given: dict[str, Any] = {}
    for path, value in _values(row, "", fields):
        if path in given:
            raise RowError(f"the field {path!r} is given twice")
        given[path] = value
    if given.keys() != fields.keys():
        missing = [f"the field {path!r} is missing" for path in fields if path not in given]
        extra = [f"the field {path!r} is not in the schema" for path in given if path not in fields]
        raise RowError(", and ".join(missing[:1] + extra[:1]))
    return {path: _cast(path, field, given[path]) for path, field in fields.items()}


def _values(group: Mapping[Any, Any], prefix: str, fields: Fields) -> Iterator[tuple[str, Any]]:
    for name, value in group.items():
        if (path := f"{prefix}{name}") not in fields and isinstance(value, Mapping):
            yield from _values(value, f"{path}/", fields)
        else:
            yield path, value


def _cast(path: str, field: Tensor, value: Any) -> np.ndarray:
    try:
        value = exact.unmasked(value, path)
    except InputError:
        raise RowError(f"the field {path!r} has masked values. Fill them first") from None
    if is_a(value, "pandas", "DataFrame") and value.dtypes.nunique() > 1:
        value = value.astype(object)  # Or its integers would pass through its floats' type.
    try:
        array = np.asarray(value, object if is_text(field) else None)
    except ValueError:
        raise RowError(f"the field {path!r} is ragged, and must have shape {field.shape}") from None
    if array.shape != field.shape:
        raise RowError(f"the field {path!r} has shape {array.shape}, and must have {field.shape}")
    if is_text(field):
        return _as_text(path, field, array)
    return _converted(path, field, value, array)


def _converted(path: str, field: Tensor, value: Any, array: np.ndarray) -> np.ndarray:
    """Cast `array`, which NumPy made of `value`."""
    if array.dtype == object and array.ndim:  # As from a pandas row.
        value = value if isinstance(value, list | tuple) else array.tolist()
    if isinstance(value, list | tuple) and _may_be_changed(array):
        parts = [_converted(path, field, part, np.asarray(part)) for part in value]
        if any(part.shape != array.shape[1:] for part in parts):
            raise _cannot_hold(path, field.dtype.name, value)
        return np.array(parts, field.dtype)
    if array.dtype == field.dtype:
        return array
    if field.dtype.kind in "Mm":
        return _as_times(path, field, array)
    if array.dtype == object and np.ndim(inner := array.item()) == 0:
        array = np.asarray(inner)
    if array.dtype.kind not in "biufc":
        raise _cannot_hold(path, field.dtype.name, value)
    if array.dtype.kind == "c" and field.dtype.kind != "c":
        if array.imag.any():
            raise _cannot_hold(path, field.dtype.name, array[array.imag != 0][0].item())
        array = array.real
    with np.errstate(all="ignore"):
        cast = array.astype(field.dtype)
        if array.dtype.kind in "fc" and field.dtype.kind in "fc":
            lost = np.isfinite(array) & ~np.isfinite(cast)  # Rounding is what a float is for.
        else:
            lost = _is_lost(array, cast.real)
    if lost.any():
        raise _cannot_hold(path, field.dtype.name, array[lost][0].item())
    return cast


def _may_be_changed(array: np.ndarray) -> bool:
    """Tell whether a list's values may have changed to share a type, as [2**63 + 1, 1] in float."""
    if array.dtype.kind in "fc":
        return array.dtype.itemsize > 4 and bool((abs(array) >= 2.0**53).any())
    return array.dtype.kind in "OMm"


def _as_times(path: str, field: Tensor, array: np.ndarray) -> np.ndarray:
    import pandas as pd

    given, name = array[()], field.dtype.name
    if given is pd.NaT:
        return np.array("NaT", field.dtype)
    if getattr(given, "tzinfo", None):
        raise _cannot_hold(path, f"{name}, with no time zone", given)
    if isinstance(given, pd.Timestamp | pd.Timedelta):
        array = np.asarray(given.to_numpy())
    elif isinstance(given, datetime.date):
        array = np.asarray(np.datetime64(given))
    elif isinstance(given, datetime.timedelta) and abs(given.days) < 10**8:  # Or NumPy wraps it.
        array = np.asarray(np.timedelta64(given))
    if array.dtype.kind != field.dtype.kind or not np.can_cast(array, field.dtype, "same_kind"):
        raise _cannot_hold(path, name, given)
    try:
        cast = array.astype(field.dtype)
        lost = (cast.astype(array.dtype) != array) & ~np.isnat(array)
    except OverflowError:
        raise _cannot_hold(path, name, given) from None
    if lost.any():
        raise _cannot_hold(path, name, array[lost][0])
    return cast


def _is_lost(given: np.ndarray, cast: np.ndarray) -> np.ndarray:
    """Tell where a cast to or from integers changed a value. Either test alone misses some."""
    lost = (cast != given) | (cast.astype(given.dtype) != given)
    if given.dtype.kind == "f" and cast.dtype.kind in "iu":
        lost |= given >= np.float64(np.iinfo(cast.dtype).max + 1)  # Some processors saturate.
    return lost


def _as_text(path: str, field: Tensor, array: np.ndarray) -> np.ndarray:
    most = field.dtype.itemsize // 4
    texts = array.ravel().tolist()
    for text in texts:
        if not isinstance(text, str) or 0 < most < len(text) or re.search("[\ud800-\udfff]", text):
            raise _cannot_hold(path, f"text of at most {most} letters" if most else "text", text)
    return np.array(list(map(str, texts)), object).reshape(field.shape)


def _cannot_hold(path: str, kind: str, value: Any) -> RowError:
    return RowError(f"the field {path!r} is {kind}, which cannot hold {describe(value)}")
