"""Arrays in .npy and .npz files, listed by their headers and read later, one at a time."""

import math
import os
import re
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from shoal.cluster.errors import InputError

_DAMAGE = (ValueError, EOFError, RuntimeError, SyntaxError, TypeError, OverflowError)
_FORMAT_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, tokenize.TokenError)
_ZIP_HEADER = struct.Struct("<26xHH")  # Ends with the lengths of a member's name and extra field.


@dataclass(frozen=True)
class StoredArray:
    """Where an array lies. Going straight there spares reading an archive's index for each one."""

    path: str
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran_order: bool
    header_bytes: int
    #: The CRC of an archive's member, or of an .npy file's header.
    checksum: int
    #: An .npy file's time, by which a checkpoint notices new contents.
    modified: int = 0
    #: In an archive: the member's offset, its stored size, and whether it is deflated.
    member: tuple[int, int, bool] | None = None
    #: The bytes after an .npy file's header that belong to earlier rows of a batch.
    skipped: int = 0

    def rows(self) -> list[Any]:
        """Split along the first axis. Only an .npy file in C order can be read a row at a time."""
        if self.member or self.fortran_order:
            return list(self.read())
        size = math.prod(self.shape[1:]) * self.dtype.itemsize
        return [replace(self, shape=self.shape[1:], skipped=n * size) for n in range(self.shape[0])]

    def read(self) -> np.ndarray:
        """Return the array. Nothing is ever unpickled."""
        count, start = math.prod(self.shape), self.header_bytes
        with _reading(self.path), open(self.path, "rb") as file:
            if self.member is None:
                intact = zlib.crc32(file.read(self.header_bytes)) == self.checksum
                file.seek(self.skipped, os.SEEK_CUR)
                content, start = file.read(count * self.dtype.itemsize), 0
            else:
                offset, size, deflated = self.member
                file.seek(offset)
                file.seek(sum(_ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size))), os.SEEK_CUR)
                content = file.read(size)
                content = zlib.decompress(content, -zlib.MAX_WBITS) if deflated else content
                intact = zlib.crc32(content) == self.checksum
            if not intact:
                raise ValueError("it is damaged, or has changed since the job was built")
            values = np.frombuffer(content, self.dtype, count, start)
            return values.reshape(self.shape, order="F" if self.fortran_order else "C")


def list_arrays(path: str | os.PathLike[str]) -> list[tuple[str, StoredArray]]:
    """Return the name and place of each array in an .npz file, an .npy file or a folder of .npy."""
    path = Path(path)
    with _reading(path):
        if path.is_dir():
            found = (file for file in path.rglob("*.[nN][pP][yY]") if not file.name.startswith("."))
            files = sorted(found, key=natural_order)
            if not files:
                raise InputError(f"The folder {path} holds no .npy file.")
            return [(file.stem, locate_npy(file)) for file in files]
        with path.open("rb") as file:
            magic = file.read(6)
        if magic.startswith(b"PK"):
            return _members(path)
    if magic != b"\x93NUMPY":
        raise InputError(f"Cannot read {path}: it is not an .npz or .npy file.")
    return [(path.stem, locate_npy(path))]


def locate_npy(path: str | os.PathLike[str]) -> StoredArray:
    """Return the place of the array in an .npy file."""
    with _reading(path), open(path, "rb") as file:
        status = os.fstat(file.fileno())
        header = _header(file, status.st_size)
        file.seek(0)
        checksum = zlib.crc32(file.read(header[-1]))
    return StoredArray(os.path.abspath(path), *header, checksum, status.st_mtime_ns)


def _members(path: Path) -> list[tuple[str, StoredArray]]:
    arrays, absolute = [], os.path.abspath(path)
    with zipfile.ZipFile(path) as archive:
        for info in archive.infolist():
            if not info.filename.endswith(".npy") or info.filename.startswith("__MACOSX/"):
                continue
            deflated = info.compress_type == zipfile.ZIP_DEFLATED
            if not deflated and info.compress_type != zipfile.ZIP_STORED:
                raise ValueError("it is not compressed as numpy.savez_compressed does it")
            name = info.filename.removesuffix(".npy")
            with _reading(f"{name!r} in {path}"), archive.open(info) as file:
                header = _header(file, info.file_size)
            member = info.header_offset, info.compress_size, deflated
            arrays.append((name, StoredArray(absolute, *header, info.CRC, member=member)))
    if not arrays:
        raise InputError(f"{path} holds no arrays. Write it with numpy.savez.")
    return arrays


def _header(file: IO[bytes], size: int) -> tuple[tuple[int, ...], np.dtype, bool, int]:
    formats = np.lib.format
    major, _ = formats.read_magic(file)
    read = formats.read_array_header_1_0 if major == 1 else formats.read_array_header_2_0
    shape, fortran_order, dtype = read(file)
    if dtype.hasobject:
        raise ValueError("it holds Python objects. Save each utterance as its own array of floats")
    if min(shape, default=0) < 0 or file.tell() + math.prod(shape) * dtype.itemsize > size:
        raise ValueError(f"it is too short for its shape {shape}")
    return shape, dtype, fortran_order, file.tell()


def natural_order(path: Path) -> list[Any]:
    """Sort 2.npy before 10.npy."""
    parts = re.split(r"([0-9]+)", path.as_posix())
    return [(int(part), part) if odd % 2 else part for odd, part in enumerate(parts)]


@contextmanager
def _reading(source: object) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"Cannot read {source}: no such file.") from None
    except (OSError, *_DAMAGE, *_FORMAT_DAMAGE) as error:
        reason = getattr(error, "strerror", None) or str(error) or "it is damaged"
        raise InputError(f"Cannot read {source}: {reason.splitlines()[0]:.200}.") from None
