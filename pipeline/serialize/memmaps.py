"""Arrays that are views of a writable `numpy.memmap`, whose writes must reach its file."""

import mmap
import os
import socket
import weakref
from typing import Any, Literal

from shoal._imported import is_a, loaded_classes

#: How they travel. Machines write whole pages back, and so would undo each other's writes, even
#: on a shared file system: only the driver's own machine gets the file.
Maps = Literal["by file", "read-only"]

_open: "weakref.WeakValueDictionary[Any, Any]" = weakref.WeakValueDictionary()


def writable_map_of(value: Any) -> Any:
    """Return the whole map that an array writes through to, or None."""
    if type(value).__name__ not in ("ndarray", "memmap") or not is_a(value, "numpy", "ndarray"):
        return None
    if value.base is None or not value.flags.writeable:
        return None
    while hasattr(value.base, "__array_interface__") and hasattr(value.base, "base"):
        value = value.base
    is_map = is_a(value, "numpy", "memmap") and isinstance(value.base, mmap.mmap)
    return value if is_map and value.mode in ("r+", "w+") else None


def reduce(array: Any, whole: Any, maps: Maps) -> tuple[Any, ...]:
    """Pickle a view by its place in the file, or else so that a write to it is refused."""
    if maps == "read-only" or not whole.filename or not os.path.exists(whole.filename):
        return _read_only, (array.view(loaded_classes("numpy", "ndarray")[0]).copy(),)
    identity = socket.gethostname(), os.stat(whole.filename).st_ino
    start = array.ctypes.data - whole.ctypes.data
    place = os.fspath(whole.filename), whole.offset, whole.nbytes
    return _reopen, (identity, *place, type(array), array.shape, array.dtype, start, array.strides)


def _read_only(array: Any) -> Any:
    array.flags.writeable = False
    return array


def _reopen(
    identity: tuple[str, int], file: str, offset: int, size: int, kind: type, *layout: Any
) -> Any:
    import numpy as np

    if not os.path.exists(file) or identity != (socket.gethostname(), os.stat(file).st_ino):
        raise OSError(
            f"This worker cannot write to the np.memmap of {file}, which is on the driver's "
            'machine. Return the values instead. If it is only read, open it with mode="r".'
        )
    shape, dtype, start, strides = layout
    if (whole := _open.get((identity, file, offset, size))) is None:  # Each holds a descriptor.
        whole = _open[identity, file, offset, size] = np.memmap(file, "u1", "r+", offset, (size,))
    view: Any = np.ndarray.__new__(kind, shape, dtype, whole, start, strides)
    if kind is np.memmap:
        view.__array_finalize__(whole)
    return view
