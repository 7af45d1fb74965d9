"""Arrays in temporary files, which take no memory but for the pages that are in use."""

import mmap
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from shoal._errors import InputError, reason_of

_WINDOW_BYTES = 8 << 20


class ArrayFile:
    """A flat array that is written in pieces, in any order. Its file has no name."""

    def __init__(self, dtype: Any) -> None:
        self._dtype, self._file = np.dtype(dtype), tempfile.TemporaryFile()  # noqa: SIM115

    def __del__(self) -> None:
        self._file.close()

    def write(self, start: int, values: np.ndarray) -> None:
        try:
            self._file.seek(start * self._dtype.itemsize)
            self._file.write(np.ascontiguousarray(values, self._dtype).data)
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"Cannot keep the model's interactions in {tempfile.gettempdir()}: "
                f"{reason_of(error)}. Free some space there, or name another folder in TMPDIR."
            ) from error

    def mapped(self, spans: list[tuple[int, int]]) -> np.ndarray:
        """Return the array, having closed the gaps between these starts and lengths."""
        size, end = self._dtype.itemsize, 0
        for start, length in spans:
            if start > end:
                self._file.seek(start * size)
                self.write(end, np.frombuffer(self._file.read(length * size), self._dtype))
            end += length
        self._file.truncate(end * size)
        pages = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.frombuffer(pages, self._dtype)


def windows(array: np.ndarray, itemsize: int | None = None) -> Iterator[np.ndarray]:
    """Yield an array's elements in order, some at a time. A mapped one's pages go once read.

    Arrays that are given the same `itemsize` are cut in the same places.
    """
    flat, owner = np.ascontiguousarray(array).reshape(-1), array
    while isinstance(owner, np.ndarray):
        owner = owner.base  # type: ignore[assignment]
    is_mapped = (
        isinstance(owner, memoryview) and owner.readonly and isinstance(owner.obj, mmap.mmap)
    )
    for start in range(0, len(flat), step := _WINDOW_BYTES // (itemsize or flat.itemsize)):
        yield flat[start : start + step]
        if is_mapped:
            owner.obj.madvise(mmap.MADV_DONTNEED)
