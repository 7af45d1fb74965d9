"""Users' functions and values on their way through Dask, and shared inputs made read-only."""

import copy
import dataclasses
import mmap
import os
import sys
import threading
from typing import Any

from shoal._lazy import is_a, loaded_classes
from shoal.pipeline.isolation.packing import Packed, pack
from shoal.pipeline.isolation.parcel import Parcel

#: From this size, a shared input is mapped by each process instead of being sent to each.
LARGE_BYTES = 1 << 18

_UNSET: Any = object()


class Box:
    """One value, pickled at most once and unpickled only where it is used.

    Dask would otherwise serialise a list element by element, and the scheduler and workers would
    import the user's modules.
    """

    def __init__(self, value: Any = _UNSET, packed: Packed | None = None) -> None:
        self._value, self._packed = value, packed
        self._parcel: Parcel | None = None
        self._lock = threading.RLock()
        self.token = os.urandom(12).hex()

    @classmethod
    def from_parcel(cls, parcel: Parcel, token: str) -> "Box":
        box = cls(packed=parcel.packed())
        box._parcel, box.token = parcel, token
        return box

    def value(self) -> Any:
        with self._lock:
            if self._value is _UNSET:
                self._value = self.packed().load(writable=False)
            return self._value

    def packed(self) -> Packed:
        with self._lock:
            if self._packed is None:
                self._packed = pack(self._value)
            return self._packed

    def parcel(self) -> Parcel:
        with self._lock:
            if self._parcel is None:
                self._parcel = Parcel.of(self.packed(), self.token)
                self._packed = self._parcel.packed()  # Frees any copy that pickling made.
            return self._parcel

    @property
    def is_open(self) -> bool:
        return self._value is not _UNSET

    @property
    def is_large(self) -> bool:
        return self.packed().nbytes >= LARGE_BYTES

    def __reduce__(self) -> tuple[Any, ...]:
        return _box_of_packed, (self.packed(),)


def _box_of_packed(packed: Packed) -> Box:
    return Box(packed=packed)


class _FileMap:
    """Pickles as a read-only map of the same file."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __reduce__(self) -> tuple[Any, ...]:
        array = self._array
        order = "C" if array.flags.c_contiguous else "F"
        return type(array), (array.filename, array.dtype, "r", array.offset, array.shape, order)


def box_for_this_machine(value: Any) -> Box:
    """Box a shared input. A whole mapped file, which may not fit in memory, goes by its name."""
    is_whole = type(value) in loaded_classes("numpy", "memmap") and isinstance(
        value.base, mmap.mmap
    )
    if is_whole and value.mode != "c" and value.filename and os.path.isfile(value.filename):
        return Box(value, pack(_FileMap(value)))
    return Box(value)


def read_only(value: Any) -> Any:
    """Return a view whose arrays cannot be written, also in sparse matrices and frozen records.

    Mutable containers are left as they are: on threads, they are the caller's own.
    """
    if is_a(value, "numpy", "ndarray"):
        view = value.view()
        view.flags.writeable = False
        return view
    if type(value) is tuple:
        return tuple(map(read_only, value))
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(read_only, value))
    if is_a(value, "scipy.sparse", "csr_array", "csr_matrix", "csc_array", "csc_matrix"):
        if not value.has_canonical_format:  # SciPy would tidy it in place, even to read it.
            return value.copy()
        return _with_read_only(value, ["data", "indices", "indptr"])
    if dataclasses.is_dataclass(type(value)) and value.__dataclass_params__.frozen:
        return _with_read_only(value, [field.name for field in dataclasses.fields(value)])
    return value


def _with_read_only(record: Any, names: list[str]) -> Any:
    views = {name: read_only(getattr(record, name, None)) for name in names}
    views = {name: view for name, view in views.items() if view is not getattr(record, name, None)}
    twin = copy.copy(record) if views else record
    for name, view in views.items():
        object.__setattr__(twin, name, view)
    return twin


def size_of(value: Any, depth: int = 3) -> int:
    """Estimate a value's bytes in constant time, from a few of its parts."""
    nbytes = getattr(value, "nbytes", None)
    if isinstance(nbytes, int):
        return nbytes
    if hasattr(type(value), "memory_usage"):
        return 8 * int(value.size)
    size = sys.getsizeof(value, 64)
    if isinstance(value, dict) or hasattr(value, "__dict__"):
        fields = value if isinstance(value, dict) else vars(value)
        count, sample = len(fields), [x for x, _ in zip(fields.values(), range(8), strict=False)]
    elif isinstance(value, list | tuple):
        count, sample = len(value), list(value[:: max(1, len(value) // 4)])
    else:
        return size
    if not depth or not sample:
        return size
    return size + count * sum(size_of(part, depth - 1) for part in sample) // len(sample)
