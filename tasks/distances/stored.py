"""Arrays in .npy, .npz and HDF5 files, known by their headers and read a few rows at a time."""

import math
import os
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from shoal.cluster.errors import InputError

Rows = Callable[[int, int], np.ndarray]

_DAMAGE = (
    *(OSError, ValueError, KeyError, IndexError, TypeError, EOFError, RuntimeError, SyntaxError),
    *(zipfile.BadZipFile, zlib.error, struct.error, tokenize.TokenError),
)


@dataclass(frozen=True)
class Stored:
    """Where an array lies."""

    path: str
    #: The file's size and time, by which a checkpoint and a task notice new contents.
    stamp: tuple[int, int]
    shape: tuple[int, ...]
    dtype: np.dtype
    #: In HDF5: the dataset, and the row at which this array begins. Otherwise the byte at which its
    #: numbers begin, in the file or in the inflated member.
    dataset: str | None = None
    offset: int = 0
    fortran_order: bool = False
    #: The first byte and the size of an archive's compressed member.
    deflated: tuple[int, int] | None = None

    def __len__(self) -> int:
        return self.shape[0]


class Reader(ExitStack):
    """Reads stored arrays, keeping the last file open."""

    _path: str | None = None

    def whole(self, array: Stored | np.ndarray) -> np.ndarray:
        return self.rows_of(array)(0, len(array))

    def rows_of(self, array: Stored | np.ndarray) -> Rows:
        """Return a function of a start and a stop. It serves until this is next called."""
        if isinstance(array, np.ndarray):
            return lambda start, stop: array[start:stop]
        with reading(array.path):
            file = self._opened(array)
            if array.dataset is not None:
                if array.dataset not in self._datasets:
                    self._datasets[array.dataset] = file[array.dataset]
                dataset = self._datasets[array.dataset]
            elif array.deflated or array.fortran_order:
                return self.rows_of(_all_of(array, file))

        def rows(start: int, stop: int) -> np.ndarray:
            with reading(array.path):
                if array.dataset is not None:
                    return dataset[array.offset + start : array.offset + stop]
                size = math.prod(array.shape[1:]) * array.dtype.itemsize
                file.seek(array.offset + start * size)
                values = np.frombuffer(file.read((stop - start) * size), array.dtype)
                return values.reshape(stop - start, *array.shape[1:])

        return rows

    def _opened(self, array: Stored) -> Any:
        if array.path != self._path:
            self.close()
            if stamp_of(array.path) != array.stamp:
                raise ValueError("it has changed since the features were listed")
            opened = open(array.path, "rb") if array.dataset is None else open_hdf5(array.path)  # noqa: SIM115
            self._file, self._path = self.enter_context(opened), array.path
            self._datasets: dict[str, Any] = {}
        return self._file


def stamp_of(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


def open_hdf5(path: str | os.PathLike[str]) -> Any:
    import h5py

    os.stat(path)  # Says "no such file" more plainly than HDF5 does.
    if not h5py.is_hdf5(path):
        raise ValueError("it is not an HDF5 file")
    return h5py.File(path, "r")


def text_of(value: Any) -> str:
    """Return a name that HDF5 gave as text, bytes or a number."""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def locate_npy(path: str) -> Stored:
    with reading(path), open(path, "rb") as file:
        stamp = stamp_of(path)
        shape, dtype, fortran_order = _header(file, stamp[0])
        return Stored(os.path.abspath(path), stamp, shape, dtype, None, file.tell(), fortran_order)


def locate_npz(path: str) -> dict[str, Stored]:
    arrays = {}
    with reading(path), zipfile.ZipFile(path) as archive, open(path, "rb") as raw:
        place = os.path.abspath(path), stamp_of(path)
        for info in archive.infolist():
            if not info.filename.endswith(".npy") or info.filename.startswith("__MACOSX/"):
                continue
            if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("it is not compressed as numpy.savez_compressed does it")
            with archive.open(info) as member:
                shape, dtype, fortran_order = _header(member, info.file_size)
                offset = member.tell()
            raw.seek(info.header_offset + 26)  # The lengths of the member's name and extra field.
            begin = info.header_offset + 30 + sum(struct.unpack("<HH", raw.read(4)))
            deflated = (begin, info.compress_size) if info.compress_type else None
            offset += 0 if deflated else begin
            name = info.filename.removesuffix(".npy")
            arrays[name] = Stored(*place, shape, dtype, None, offset, fortran_order, deflated)
    return arrays


@contextmanager
def reading(source: object) -> Iterator[None]:
    """Turn the ways in which a file can be missing or damaged into an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"Cannot read {source}: no such file.") from None
    except _DAMAGE as error:
        told = error.args[0] if isinstance(error, KeyError) and error.args else error
        reason = str(getattr(error, "strerror", None) or told) or "it is damaged"
        raise InputError(f"Cannot read {source}: {reason.splitlines()[0]:.200}.") from None


def _header(file: IO[bytes], size: int) -> tuple[tuple[int, ...], np.dtype, bool]:
    npy = np.lib.format
    read = npy.read_array_header_1_0 if npy.read_magic(file)[0] == 1 else npy.read_array_header_2_0
    shape, fortran_order, dtype = read(file)
    if dtype.hasobject:
        raise ValueError("it holds Python objects, which are not unpickled. Save plain arrays")
    if min(shape, default=0) < 0 or file.tell() + math.prod(shape) * dtype.itemsize > size:
        raise ValueError(f"it ends before its array of shape {shape} does")
    return shape, dtype, fortran_order


def _all_of(array: Stored, file: IO[bytes]) -> np.ndarray:
    count = math.prod(array.shape)
    begin, size = array.deflated or (array.offset, count * array.dtype.itemsize)
    file.seek(begin)
    content = file.read(size)
    if array.deflated:
        content = memoryview(zlib.decompress(content, -zlib.MAX_WBITS))[array.offset :]  # type: ignore[assignment]
    values = np.frombuffer(content, array.dtype, count)
    return values.reshape(array.shape, order="F" if array.fortran_order else "C")
