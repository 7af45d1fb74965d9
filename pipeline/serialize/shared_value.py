"""Users' functions and values on their way through Dask, and shared inputs made read-only."""

import math
import mmap
import os
import sys
import threading
from contextlib import suppress
from typing import Any

from shoal._imported import loaded_classes
from shoal.pipeline.serialize.memmaps import Maps
from shoal.pipeline.serialize.pickles import Pickled, pickle_of
from shoal.pipeline.serialize.shared_memory import SharedMemory

#: From this size, a shared input is mapped by each process instead of being sent to each.
LARGE_BYTES = 1 << 18

_UNSET: Any = object()


class SharedValue:
    """One value, pickled at most once and unpickled only where it is used.

    Dask would otherwise serialise a list element by element, and the scheduler and workers would
    import the user's modules.
    """

    def __init__(
        self, value: Any = _UNSET, pickled: Pickled | None = None, maps: Maps | None = None
    ) -> None:
        self._value, self._pickled, self._maps = value, pickled, maps
        self._memory: SharedMemory | None = None
        self._lock = threading.RLock()
        self.token = os.urandom(12).hex()

    @classmethod
    def from_memory(cls, memory: SharedMemory, token: str) -> "SharedValue":
        shared_value = cls(pickled=memory.pickled())
        shared_value._memory, shared_value.token = memory, token
        return shared_value

    def value(self) -> Any:
        with self._lock:
            if self._value is _UNSET:
                self._value = self.pickled().load(writable=False)
            return self._value

    def pickled(self) -> Pickled:
        with self._lock:
            if self._pickled is None:
                self._pickled = pickle_of(self._value, maps=self._maps)
            return self._pickled

    def memory(self) -> SharedMemory:
        with self._lock:
            if self._memory is None:
                self._memory = SharedMemory.of(self.pickled(), self.token)
                self._pickled = self._memory.pickled()  # Frees any copy that pickling made.
            return self._memory

    def seal(self) -> None:
        """Take the value's bytes now, so that later changes to it do not travel."""
        with self._lock:
            if self.is_large:
                self.memory()
            else:
                self._pickled = Pickled(*map(bytes, self.pickled().segments))

    def is_current(self) -> bool:
        """Tell whether what has been sent is known to be what the value now holds."""
        with suppress(Exception):  # It may have come to hold what cannot be pickled.
            return self._memory is not None and self._memory.holds(pickle_of(self._value))
        return False

    @property
    def is_open(self) -> bool:
        return self._value is not _UNSET

    @property
    def is_large(self) -> bool:
        return self.pickled().nbytes >= LARGE_BYTES

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_pickled, (self.pickled(),)


def _from_pickled(pickled: Pickled) -> SharedValue:
    return SharedValue(pickled=pickled)


class _FileMap:
    """Pickles as a read-only map of the same file."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __reduce__(self) -> tuple[Any, ...]:
        array = self._array
        order = "C" if array.flags.c_contiguous else "F"
        return type(array), (array.filename, array.dtype, "r", array.offset, array.shape, order)


def for_this_machine(value: Any, maps: Maps | None = None) -> SharedValue:
    """Wrap a shared input. A whole mapped file, which may not fit in memory, goes by its name."""
    is_whole = type(value) in loaded_classes("numpy", "memmap") and isinstance(
        value.base, mmap.mmap
    )
    if is_whole and value.mode != "c" and value.filename and os.path.isfile(value.filename):
        return SharedValue(value, pickle_of(_FileMap(value)))
    return SharedValue(value, maps=maps)


def size_of(value: Any, depth: int = 3) -> int:
    """Estimate a value's bytes in constant time, from a few of its parts."""
    if hasattr(kind := type(value), "memory_usage") and not hasattr(kind, "nbytes"):
        return 8 * math.prod(value.shape)  # A frame would look for `nbytes` among its columns.
    if isinstance(nbytes := getattr(value, "nbytes", None), int):
        return nbytes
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
