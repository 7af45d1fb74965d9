"""Copies of users' values, so that no item sees what another has done to them.

They are made by pickling, as a trip to another process would, so every scheduler gives the same.
Functions and classes are not copied, nor is a value that cannot be pickled, such as a queue.
"""

import io
import pickle
import sys
import types
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Container, Iterable, Iterator
from itertools import chain
from pathlib import PosixPath
from typing import Any

from shoal._imported import is_a, loaded_classes
from shoal.pipeline.exact.plain import column_types
from shoal.pipeline.introspect.users_code import namespace_of
from shoal.pipeline.serialize import tensors
from shoal.pipeline.serialize.memmaps import writable_map_of

#: NumPy's scalar types join these as they are met.
IMMUTABLE = {type(None), bool, int, float, complex, str, bytes, range, PosixPath}
_DICTS = (dict, defaultdict, Counter, OrderedDict)
_CONTAINERS = frozenset([tuple, list, set, *_DICTS])
_KNOWN_BY_IDENTITY = (
    type,
    types.FunctionType,
    types.BuiltinFunctionType,
    types.ModuleType,
    BaseException,
)


def copy_of(value: Any, copier: "type[Copier] | None" = None) -> Any:
    """Return an equal value that shares nothing mutable with this one."""
    kind = type(value)
    if kind in IMMUTABLE:
        return value
    if is_flat(value):
        return value if kind is tuple else value.copy()
    if kind not in _CONTAINERS:
        if is_a(value, "numpy", "ndarray") and not value.dtype.hasobject:
            return (copier or Copier).copy_of_array(value)
        if is_a(value, "numpy", "number", "bool_", "character", "datetime64"):
            IMMUTABLE.add(kind)
            return value
        if kind in loaded_classes("pandas", "DataFrame", "Series") and _has_no_objects(value):
            return value.copy()
    try:
        return load(*(copier or Copier).dumps(value))
    except Exception:
        return value


def each_as_it_is(values: Iterable[Any]) -> Iterator[Any]:
    """Copy each value before the next is drawn, since a generator may change it meanwhile."""
    immutable, are_plain_kinds = IMMUTABLE, IMMUTABLE.issuperset  # Locals are quicker.
    for value in values:
        kind = type(value)
        is_fixed = kind in immutable or (kind is tuple and are_plain_kinds(map(type, value)))
        yield value if is_fixed else copy_of(value)


def _has_no_objects(table: Any) -> bool:
    return not (table.attrs or any(dtype == "object" for dtype in column_types(table)))


def is_own_frame(holder: list[Any]) -> bool:
    """Tell that nothing but this list can reach its last value, a DataFrame, or that one's data."""
    if type(holder[-1]) not in loaded_classes("pandas", "DataFrame") or holder[-1].attrs:
        return False
    if sys.getrefcount(holder[-1]) > 2 or sys.getrefcount(holder[-1]._mgr) > 2:
        return False
    return all(map(_is_own_block, holder[-1]._mgr.blocks))


def _is_own_block(block: Any) -> bool:
    if type(block.values) not in loaded_classes("numpy", "ndarray") or block.dtype.hasobject:
        return False
    if sys.getrefcount(block.values) > 2:
        return False
    if block.values.flags.owndata:
        return True
    is_array = type(block.values.base) is type(block.values)
    return is_array and block.values.base.flags.owndata and sys.getrefcount(block.values.base) == 2


def take_own(holder: list[Any]) -> Any:
    """Pop a value, and copy it unless it is an array that nothing else refers to."""
    is_array = type(holder[-1]) in loaded_classes("numpy", "ndarray")
    if is_array and sys.getrefcount(holder[-1]) == 2:
        flags, has_objects = holder[-1].flags, holder[-1].dtype.hasobject
        if flags.owndata and flags.writeable and not has_objects:
            return holder.pop()
    return copy_of(holder.pop())


def are_immutable(items: Any) -> bool:
    """Tell, at a tenth of the cost of copying, that items are plain values or tuples of them."""
    if type(items) is range:
        return True
    kinds = set(map(type, items))
    return are_plain(chain.from_iterable(items)) if kinds == {tuple} else kinds <= IMMUTABLE


def are_plain(values: Iterable[Any]) -> bool:
    return IMMUTABLE.issuperset(map(type, values))


def is_flat(value: Any) -> bool:
    """Tell a container of which a shallow copy is a whole one."""
    if type(value) not in _CONTAINERS:
        return False
    if isinstance(value, dict):
        return are_plain(value.values()) and (are_plain(value) or are_immutable(value))
    return IMMUTABLE.issuperset(map(type, value))


def kept_value(number: int) -> Any:
    """Stands in a pickle for a value that was kept out of it. `_Unpickler` supplies those."""


class Copier(pickle.Pickler):
    """Pickles a value, but for the parts that it keeps aside."""

    def __init__(self, file: io.BytesIO, as_they_are: Container[int] = (), **options: Any) -> None:
        super().__init__(file, 5)
        if options:
            vars(self).update(options)
        self._as_they_are = as_they_are
        self._kept: list[Any] = []

    @classmethod
    def dumps(cls, value: Any, **options: Any) -> tuple[bytes, list[Any]]:
        """Return the pickle and the kept parts, among which are any locks in a list or a dict."""
        try:
            (pickler := cls(file := io.BytesIO(), **options)).dump(value)
        except Exception:
            as_they_are = set(map(id, _unpicklable(value)))
            (pickler := cls(file := io.BytesIO(), as_they_are, **options)).dump(value)
        return file.getvalue(), pickler._kept

    @staticmethod
    def copy_of_array(array: Any) -> Any:
        if array.base is None:
            return array.copy("K")
        is_file = is_a(array, "numpy", "memmap") and not array.flags.writeable
        return array if is_file or writable_map_of(array) is not None else array.copy(order="K")

    def reducer_override(self, value: Any) -> Any:
        if value is kept_value:
            return NotImplemented
        if id(value) in self._as_they_are or _stays_itself(value):
            return self._keep(value)
        if is_a(value, "numpy", "ndarray"):
            return self._reduce_array(value)
        if is_a(value, "torch", "Tensor"):
            return tensors.reduce(value)
        return self._reduce_object(value)

    def _keep(self, value: Any) -> Any:
        self._kept.append(value)
        return kept_value, (len(self._kept) - 1,)

    def _reduce_array(self, array: Any) -> Any:
        return NotImplemented if array.dtype.hasobject else self._keep(self.copy_of_array(array))

    def _reduce_object(self, value: Any) -> Any:
        return NotImplemented


class ResultCopier(Copier):
    @staticmethod
    def copy_of_array(array: Any) -> Any:
        """A model may hold on to a shared array, which no item can change."""
        return Copier.copy_of_array(array) if array.flags.writeable else array


def _stays_itself(value: Any) -> bool:
    return (
        isinstance(value, _KNOWN_BY_IDENTITY)
        or type(value) is object
        or hasattr(type(value), "__del__")  # The end of a copy would free what both of them own.
        or (callable(value) and "__wrapped__" in namespace_of(value))
        or is_a(value, "pyarrow", "Array", "ChunkedArray", "Table", "RecordBatch")
        or is_a(value, "multiprocessing.managers", "BaseProxy")
    )


def _unpicklable(value: Any) -> Iterator[Any]:
    if type(value) in (tuple, list, *_DICTS):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _unpicklable(member)
    elif type(value) not in IMMUTABLE:
        try:
            Copier(io.BytesIO()).dump(value)
        except Exception:
            yield value


class _Unpickler(pickle.Unpickler):
    kept: list[Any]

    def find_class(self, module: str, name: str) -> Any:
        is_ours = (module, name) == (__name__, "kept_value")
        return self.kept.__getitem__ if is_ours else super().find_class(module, name)


def load(pickled: bytes, kept: list[Any]) -> Any:
    if not kept:
        return pickle.loads(pickled)
    unpickler = _Unpickler(io.BytesIO(pickled))
    unpickler.kept = kept
    return unpickler.load()
