"""Arrays in .npy and .npz files, known by their headers and read later. Nothing is unpickled."""

import math
import os
import struct
import zipfile
import zlib
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np

from shoal.pipeline.io.damage import reading

#: An archive may unpack to this many bytes, or to `MOST_RATIO` times its size if that is more.
MOST_UNPACKED, MOST_RATIO = 2**30, 200
# An array with no elements takes no room in its file, whatever its other axes claim.
_MOST_EMPTY_ROWS = 2**20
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
    #: In an archive: the member's first byte, its stored size, and whether it is deflated.
    member: tuple[int, int, bool] | None = None
    #: The bytes after an .npy file's header that belong to earlier rows of a batch.
    skipped: int = 0

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def seekable(self) -> bool:
        """Whether `read_rows` can read some rows without the others."""
        return not self.fortran_order and not (self.member and self.member[2])

    def rows(self) -> list[Any]:
        """Split along the first axis: lazily in an .npy file, but a member is read for its CRC."""
        if self.member or not self.seekable:
            return list(self.read())
        size = math.prod(self.shape[1:]) * self.dtype.itemsize
        return [replace(self, shape=self.shape[1:], skipped=n * size) for n in range(len(self))]

    def read(self) -> np.ndarray:
        """Return the whole array, read-only."""
        count, start = math.prod(self.shape), self.header_bytes
        with reading(self.path), open(self.path, "rb") as file:
            if self.member is None:
                intact = zlib.crc32(file.read(start)) == self.checksum
                file.seek(self.skipped, os.SEEK_CUR)
                content, start = file.read(count * self.dtype.itemsize), 0
            else:
                offset, size, deflated = self.member
                file.seek(offset)
                content = file.read(size)
                if deflated:
                    most = start + count * self.dtype.itemsize
                    content = zlib.decompressobj(-zlib.MAX_WBITS).decompress(content, most)
                intact = zlib.crc32(content) == self.checksum
            if not intact:
                raise ValueError("it is damaged, or has changed since the job was built")
            values = np.frombuffer(content, self.dtype, count, start)
            return values.reshape(self.shape, order="F" if self.fortran_order else "C")

    def read_rows(self, file: IO[bytes], start: int, stop: int) -> np.ndarray:
        """Return rows of a `seekable` array from its open file. Call this within `reading`."""
        size = math.prod(self.shape[1:]) * self.dtype.itemsize
        file.seek(
            (self.member[0] if self.member else self.skipped) + self.header_bytes + start * size
        )
        values = np.frombuffer(file.read((stop - start) * size), self.dtype)
        return values.reshape(stop - start, *self.shape[1:])


def locate_npy(path: str | os.PathLike[str]) -> StoredArray:
    """Return the place of the array in an .npy file."""
    with reading(path), open(path, "rb") as file:
        status = os.fstat(file.fileno())
        header = read_header(file, status.st_size)
        file.seek(0)
        checksum = zlib.crc32(file.read(header[-1]))
    return StoredArray(os.path.abspath(path), *header, checksum, status.st_mtime_ns)


def locate_npz(path: str | os.PathLike[str]) -> dict[str, StoredArray]:
    """Return the place of each array in an .npz file, by its name."""
    arrays, absolute = {}, os.path.abspath(path)
    with reading(path), open(path, "rb") as raw, zipfile.ZipFile(raw) as archive:
        size = os.fstat(raw.fileno()).st_size
        unpacked = sum(info.file_size for info in archive.infolist())
        if unpacked > max(MOST_UNPACKED, MOST_RATIO * size):
            raise ValueError(
                f"its {size:,} bytes would unpack to {unpacked:,}, and the limit is {MOST_RATIO} "
                "times as many. If that is right, save it without compression"
            )
        for info in archive.infolist():
            if not info.filename.endswith(".npy") or info.filename.startswith("__MACOSX/"):
                continue
            deflated = info.compress_type == zipfile.ZIP_DEFLATED
            if not deflated and info.compress_type != zipfile.ZIP_STORED:
                raise ValueError("it is not compressed as numpy.savez_compressed does it")
            if (name := info.filename.removesuffix(".npy")) in arrays:
                raise ValueError(f"it holds two arrays named {name!r}")
            if not deflated and info.file_size != info.compress_size:
                raise ValueError(f"it gives two sizes for its array {name!r}")
            with reading(f"{name!r} in {path}"), archive.open(info) as file:
                header = read_header(file, info.file_size)
            raw.seek(info.header_offset)
            begin = sum(_ZIP_HEADER.unpack(raw.read(_ZIP_HEADER.size))) + raw.tell()
            if begin + info.compress_size > size:
                raise ValueError(f"it ends before its array {name!r} does")
            member = begin, info.compress_size, deflated
            arrays[name] = StoredArray(absolute, *header, info.CRC, member=member)
    return arrays


def read_header(file: IO[bytes], size: int) -> tuple[tuple[int, ...], np.dtype, bool, int]:
    """Return an .npy stream's shape, type, whether it is in Fortran's order, and header's size.

    Raises `ValueError` if it holds objects, or if the array cannot fit in its `size` bytes.
    """
    formats = np.lib.format
    major, _ = formats.read_magic(file)
    if not 1 <= major <= 3:
        raise ValueError(f"it is in version {major} of NumPy's format, which is not known")
    read = formats.read_array_header_1_0 if major == 1 else formats.read_array_header_2_0
    shape, fortran_order, dtype = read(_Header(file))
    if dtype.hasobject:
        raise ValueError("it holds Python objects, which are not unpickled. Save plain arrays")
    needed = math.prod(shape) * dtype.itemsize
    hollow = not needed and math.prod(filter(None, shape)) > _MOST_EMPTY_ROWS
    if min(shape, default=0) < 0 or file.tell() + needed > size or hollow:
        raise ValueError(f"it is too short for its shape {shape}")
    return shape, dtype, fortran_order, file.tell()


@dataclass
class _Header:
    """NumPy reads as long a header as a file claims, up to 4 GiB, before it objects."""

    file: IO[bytes]

    def read(self, size: int = -1) -> bytes:
        if not 0 <= size <= 2**16:
            raise ValueError(f"its header claims to be {size:,} bytes long")
        return self.file.read(size)
