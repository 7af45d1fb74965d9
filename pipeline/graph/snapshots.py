"""A shared input as it was given: copies of it, and telling whether one has been changed."""

import functools
import operator
import types
from itertools import chain
from typing import Any

from shoal._lazy import is_a, loaded_classes
from shoal.pipeline.graph.copies import IMMUTABLE, Copier, are_plain, is_flat, kept_value, load
from shoal.pipeline.graph.generators import is_generator
from shoal.pipeline.isolation.packing import OUT_OF_BAND_BYTES
from shoal.pipeline.isolation.users_code import namespace_of


def as_it_is_now(value: Any) -> Any:
    """Return a copy of a shared input, which has the same large arrays, read-only."""
    try:
        return value if is_immutable(value) else Snapshot(value).copy()
    except Exception:  # A lock or a connection. It is there to be shared.
        return value


def is_immutable(value: Any) -> bool:
    """Tell a shared input that no item can change, once its arrays are read-only."""
    if type(value) in (tuple, frozenset):
        return all(map(is_immutable, value))
    is_array = type(value) in loaded_classes("numpy", "ndarray", "memmap")
    return type(value) in IMMUTABLE or (
        is_array and (not value.dtype.hasobject or are_plain(value.flat))
    )


class Snapshot:
    """A value as it is now. Its copies share its large arrays, which they cannot write to."""

    def __init__(self, value: Any) -> None:
        self._flat = value.copy() if type(value) is not tuple and is_flat(value) else None
        if self._flat is None:
            pickler = _Sharer()
            self._pickled, self._kept = pickler.dumps(value), pickler.kept

    def copy(self) -> Any:
        if self._flat is not None:
            return self._flat.copy()
        return load(self._pickled, [_lent(value) for value in self._kept])

    def state_of(self, copy: Any) -> Any:
        """Return something that stays equal for as long as a copy is not changed."""
        flat = self._flat
        if flat is None:
            return _Observer().dumps(copy)
        if type(flat) is set:
            return copy == flat
        values = map(operator.is_, copy.values(), flat.values()) if type(flat) is dict else ()
        return len(copy) == len(flat) and all(map(operator.is_, copy, flat)) and all(values)


def _lent(value: Any) -> Any:
    if is_a(value, "numpy", "ndarray"):
        return value.view() if _is_shared(value) else value.copy(order="K")
    if is_a(value, "pandas", "DataFrame", "Series"):
        return value.copy(deep=False)
    return value


def _is_shared(array: Any) -> bool:
    return type(array) in loaded_classes("numpy", "ndarray", "memmap") and not array.flags.writeable


class _Sharer(Copier):
    def _reduce_array(self, array: Any) -> Any:
        if array.dtype.hasobject and not are_plain(array.flat):
            return NotImplemented
        is_plain = type(array) in loaded_classes("numpy", "ndarray", "memmap")
        if not is_plain or (array.nbytes < OUT_OF_BAND_BYTES and array.flags.writeable):
            return self._keep(array.copy(order="K"))
        view = array.view()
        view.flags.writeable = False
        return self._keep(view)

    def _reduce_object(self, value: Any) -> Any:
        if is_generator(value):  # Copies would hide that items draw from it.
            return self._keep(value)
        if _copies_on_write(value):
            return self._keep(value.copy(deep=False))
        return NotImplemented


def _copies_on_write(value: Any) -> bool:
    if not is_a(value, "pandas", "DataFrame", "Series"):
        return False
    import numpy as np
    import pandas as pd

    columns = (
        [value]
        if value.ndim == 1
        else [value.iloc[:, n] for n in np.flatnonzero(value.dtypes == "object")]
    )
    is_plain = all(column.dtype != object or are_plain(column.to_numpy()) for column in columns)
    return is_plain and int(pd.__version__.partition(".")[0]) >= 3


class _Observer(Copier):
    """Writes down a value's state. What cannot change in place is written as its address."""

    def _keep(self, value: Any) -> Any:
        if is_a(value, "pyarrow", "Array", "ChunkedArray"):  # pandas wraps them anew to pickle.
            chunks = getattr(value, "chunks", [value])
            return kept_value, (
                [(x.offset, [b and b.address for b in x.buffers()]) for x in chunks],
            )
        return kept_value, (0 if isinstance(value, types.BuiltinFunctionType) else id(value),)

    def _reduce_array(self, array: Any) -> Any:
        is_large = array.nbytes >= OUT_OF_BAND_BYTES and not array.dtype.hasobject
        if is_large and type(array) in loaded_classes("numpy", "ndarray", "memmap"):
            return kept_value, (array.ctypes.data, array.shape, array.strides, array.dtype.str)
        return NotImplemented

    def _reduce_object(self, value: Any) -> Any:
        if is_generator(value):
            return self._keep(value)
        if is_a(value, "pandas.arrays", "ArrowExtensionArray"):  # Its pickle would join its chunks.
            return kept_value, (value.__arrow_array__(),)
        kind: Any = type(value)
        if caches := _cached_properties(kind):  # Reading one is no change.
            own = namespace_of(value).items()
            return kept_value, ({x: y for x, y in own if x not in caches and "_cache" not in x},)
        return NotImplemented


@functools.lru_cache(256)
def _cached_properties(kind: Any) -> set[str]:
    if issubclass(kind, dict | list | set):
        return set()
    members = chain.from_iterable(vars(base).items() for base in kind.__mro__)
    return {name for name, member in members if isinstance(member, functools.cached_property)}
