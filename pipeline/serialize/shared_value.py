"""Users' functions and values on their way through Dask, and shared inputs made read-only."""

import mmap
import os
import sys
import threading
from contextlib import suppress
from typing import Any

from shoal._lazy import loaded_classes
from shoal.pipeline.serialize.memmaps import Maps
from shoal.pipeline.serialize.pickles import Packed, pack
from shoal.pipeline.serialize.shared_memory import Parcel

#: From this size, a shared input is mapped by each process instead of being sent to each.
LARGE_BYTES = 1 << 18

_UNSET: Any = object()


class Box:
    """One value, pickled at most once and unpickled only where it is used.

    Dask would otherwise serialise a list element by element, and the scheduler and workers would
    import the user's modules.
    """

    def __init__(
        self, value: Any = _UNSET, packed: Packed | None = None, maps: Maps | None = None
    ) -> None:
        self._value, self._packed, self._maps = value, packed, maps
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
                self._packed = pack(self._value, maps=self._maps)
            return self._packed

    def parcel(self) -> Parcel:
        with self._lock:
            if self._parcel is None:
                self._parcel = Parcel.of(self.packed(), self.token)
                self._packed = self._parcel.packed()  # Frees any copy that pickling made.
            return self._parcel

    def seal(self) -> None:
        """Take the value's bytes now, so that later changes to it do not travel."""
        with self._lock:
            if self.is_large:
                self.parcel()
            else:
                self._packed = Packed(*map(bytes, self.packed().segments))

    def is_current(self) -> bool:
        """Tell whether what has been sent is known to be what the value now holds."""
        with suppress(Exception):  # It may have come to hold what cannot be pickled.
            return self._parcel is not None and pack(self._value).equals(self.packed())
        return False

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
