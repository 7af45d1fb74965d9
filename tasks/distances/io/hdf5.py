"""Opening HDF5 files that others wrote, whose headers may claim anything."""

import os
from typing import Any

#: A dataset may claim so many bytes, or `_MOST_RATIO` times what it stores. Deflate reaches 1,032.
_MOST_UNSTORED, _MOST_RATIO = 2**24, 2000


def open_hdf5(path: str | os.PathLike[str]) -> Any:
    import h5py

    os.stat(path)  # Says "no such file" more plainly than HDF5 does.
    if not h5py.is_hdf5(path):
        raise ValueError("it is not an HDF5 file")
    return h5py.File(path, "r")


def dataset(group: Any, name: str) -> Any:
    """Return a dataset whose values are in the file. Raises `ValueError`, for `reading` to tell."""
    found = group[name]
    if not hasattr(found, "dtype") or not found.shape:
        raise ValueError(f"its {found.name} is not an array")
    if found.external:
        raise ValueError(f"its {found.name} names other files for its values, which are not read")
    claimed = max(found.size * found.dtype.itemsize, found.shape[0])
    if claimed > _MOST_UNSTORED and claimed > _MOST_RATIO * found.id.get_storage_size():
        raise ValueError(
            f"its {found.name} claims the shape {found.shape}, but stores only "
            f"{found.id.get_storage_size():,} bytes. Write it whole, and without compression"
        )
    return found


def text_of(value: Any) -> str:
    """Return a name that HDF5 gave as text, bytes or a number."""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
