"""Frames in .npy, .npz and HDF5 files, known by their headers and read a few rows at a time."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from shoal.pipeline.io.damage import reading
from shoal.pipeline.io.npy import StoredArray
from shoal.tasks.distances.io.hdf5 import open_hdf5

Rows = Callable[[int, int], np.ndarray]


@dataclass(frozen=True)
class Stored:
    """Where an array lies."""

    path: str
    #: The file's size and time, by which a checkpoint and a task notice new contents.
    stamp: tuple[int, int]
    shape: tuple[int, ...]
    dtype: np.dtype
    #: One of NumPy's arrays; or an HDF5 dataset, and the row of it at which this array begins.
    place: StoredArray | tuple[str, int]

    @classmethod
    def of(cls, array: StoredArray, stamp: tuple[int, int]) -> "Stored":
        return cls(array.path, stamp, array.shape, array.dtype, array)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def seekable(self) -> bool:
        """Whether some rows can be read without the others."""
        return isinstance(self.place, tuple) or self.place.seekable


class Reader(ExitStack):
    """Reads stored arrays, keeping the last file open."""

    _path: str | None = None

    def whole(self, array: Stored | np.ndarray) -> np.ndarray:
        return self.rows_of(array)(0, len(array))

    def rows_of(self, array: Stored | np.ndarray) -> Rows:
        """Return a function of a start and a stop. It serves until this is next called."""
        if isinstance(array, np.ndarray):
            return lambda start, stop: array[start:stop]
        place = array.place
        with reading(array.path):
            file = self._opened(array)
            if isinstance(place, tuple):
                name, first = place
                if name not in self._datasets:
                    self._datasets[name] = file[name]
                dataset = self._datasets[name]
            elif not place.seekable:
                return self.rows_of(place.read())

        def rows(start: int, stop: int) -> np.ndarray:
            with reading(array.path):
                if isinstance(place, tuple):
                    return dataset[first + start : first + stop]
                return place.read_rows(file, start, stop)

        return rows

    def _opened(self, array: Stored) -> Any:
        if array.path != self._path:
            self.close()
            if stamp_of(array.path) != array.stamp:
                raise ValueError("it has changed since the features were listed")
            is_hdf5 = isinstance(array.place, tuple)
            opened = open_hdf5(array.path) if is_hdf5 else open(array.path, "rb")  # noqa: SIM115
            self._file, self._path = self.enter_context(opened), array.path
            self._datasets: dict[str, Any] = {}
        return self._file


def stamp_of(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns
