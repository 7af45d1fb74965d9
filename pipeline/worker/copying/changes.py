"""Telling whether a value has been changed in place."""

import functools
import inspect
import operator
import types
import zlib
from itertools import chain
from typing import Any

from shoal._imported import is_a, loaded_classes
from shoal.pipeline.introspect.libraries import is_users_class
from shoal.pipeline.serialize.memmaps import writable_map_of
from shoal.pipeline.serialize.pickles import OUT_OF_BAND_BYTES
from shoal.pipeline.worker.copying.copies import Copier, is_flat, kept_value
from shoal.pipeline.worker.copying.generators import is_generator

_CACHES = frozenset(["__networkx_cache__", "_stop_words_id"])


class Observation:
    """A value's state at one moment. Large arrays are taken to be read-only, unless `in_full`."""

    def __init__(self, value: Any, *, in_full: bool = False) -> None:
        self.value = value
        self._flat = value.copy() if type(value) is not tuple and is_flat(value) else None
        self._observe = functools.partial(_Observer.dumps, value, in_full=in_full, watched={})
        self._state = None if self._flat is not None else self._observe()[0]

    def still_holds(self) -> bool:
        value, flat = self.value, self._flat
        if flat is None:
            try:
                return self._observe()[0] == self._state
            except Exception:  # It could be pickled before.
                return False
        if isinstance(flat, set):
            return bool(value == flat)
        values = map(operator.is_, value.values(), flat.values()) if isinstance(flat, dict) else ()
        return len(value) == len(flat) and all(map(operator.is_, value, flat)) and all(values)


class _Observer(Copier):
    """Writes down a value's state. What cannot change in place is written as its address."""

    in_full: bool
    #: For each of a library's objects, the private attributes that it had when it was first seen.
    watched: dict[int, tuple[Any, set[str]]]

    def _keep(self, value: Any) -> Any:
        if is_a(value, "pyarrow", "Array", "ChunkedArray"):  # pandas wraps them anew to pickle.
            chunks = getattr(value, "chunks", [value])
            return _written([(x.offset, [b and b.address for b in x.buffers()]) for x in chunks])
        return _written(0 if isinstance(value, types.BuiltinFunctionType) else id(value))

    def _reduce_array(self, array: Any) -> Any:
        is_large = array.nbytes >= OUT_OF_BAND_BYTES and not array.dtype.hasobject
        if not is_large or type(array) not in loaded_classes("numpy", "ndarray", "memmap"):
            return NotImplemented
        is_read = self.in_full and array.flags.writeable and writable_map_of(array) is None
        place = zlib.crc32(array.ravel("K").view("u1")) if is_read else array.ctypes.data
        return _written((place, array.shape, array.strides, array.dtype.str))

    def _reduce_object(self, value: Any) -> Any:
        if is_generator(value) and not self.in_full:
            return self._keep(value)
        if is_a(value, "pandas.arrays", "ArrowExtensionArray"):  # Its pickle would join its chunks.
            return _written(value.__arrow_array__())
        kind: Any = type(value)
        if (caches := _caches_of(kind)) is None or type(state := value.__getstate__()) is not dict:
            return NotImplemented
        # What a library works out on first use, and keeps to itself, is no change.
        had = {name for name, member in state.items() if member is not None}
        if len(self.watched) < 10_000:
            had = self.watched.setdefault(id(value), (value, had))[1]
        counted = [x for x in state if x not in caches and (x in had or not x.startswith("_"))]
        return _written([(name, state[name]) for name in counted])


def _written(state: Any) -> tuple[Any, ...]:
    return kept_value, (state,)


@functools.lru_cache(256)
def _caches_of(kind: Any) -> frozenset[str] | None:
    """Return a library's cached attributes, or None unless attributes are all that it pickles."""
    is_plain = kind.__reduce_ex__ is object.__reduce_ex__ and kind.__reduce__ is object.__reduce__
    is_native = kind.__new__ is not object.__new__ and not inspect.isfunction(kind.__new__)
    if not is_plain or is_native or is_users_class(kind):
        return None
    members = chain.from_iterable(vars(base).items() for base in kind.__mro__)
    return _CACHES | {name for name, x in members if isinstance(x, functools.cached_property)}
