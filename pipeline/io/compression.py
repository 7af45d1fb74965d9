"""Compressed files and zip archives, unpacked no further than a limit."""

import copy
import gzip
import io
import re
import shutil
import zipfile
from collections.abc import Callable
from typing import IO, Any

from shoal._errors import InputError
from shoal.pipeline.io import options
from shoal.pipeline.io.damage import DAMAGE, UNPACKING_ERRORS, reading

_ALWAYS_ALLOWED = 128_000_000
_GREATEST_RATIO = 100
_STEP, _BUFFER = 1 << 22, 1 << 16
#: How a file begins, by fsspec's name for its codec.
_MAGIC = {"gzip": rb"\x1f\x8b", "bz2": rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)", "xz": rb"\xfd7zXZ\x00"}


def first_bytes(file: IO[bytes], size: int) -> bytes:
    """Return the start of a file that was just opened, and leave it to be read."""
    if hasattr(file, "peek"):  # It may be a pipe.
        return file.peek(size)[:size]
    start = file.read(size)
    file.seek(0)
    return start


def unpacked(content: bytes, source: object) -> bytes:
    """Return the content, unpacked if it is gzip, bzip2 or xz. `source` names it in errors."""
    if (stream := open_unpacked(file := io.BytesIO(content), source)) is file:
        return content
    shutil.copyfileobj(stream, whole := io.BytesIO(), _STEP)
    return whole.getvalue()


def open_unpacked(
    file: IO[bytes], source: object, codec: str | None = None, *, bounded: bool = True
) -> IO[bytes]:
    """Return a file's content as a stream, by one of fsspec's codecs or else as `unpacked` does.

    Only a caller that keeps little of the stream at a time may do without the bound.
    """
    start = first_bytes(file, 10)
    codec = codec or next((name for name, magic in _MAGIC.items() if re.match(magic, start)), None)
    return io.BufferedReader(_Unpacking(file, codec, source, bounded), _BUFFER) if codec else file


class _Unpacking(io.RawIOBase):
    def __init__(self, file: IO[bytes], codec: str, source: object, bounded: bool) -> None:
        from fsspec.compression import compr

        self._stream = compr[codec](file, mode="rb")
        self._file, self._codec, self._source, self._bounded = file, codec, source, bounded
        self.name, self.mode = str(source), "rb"  # A parser may ask any file for these.

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._stream.seekable()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._checked(self._stream.seek, offset, whence)

    def readinto(self, buffer: Any) -> int:
        return self._checked(self._stream.readinto, memoryview(buffer).cast("B")[:_STEP])

    def _checked(self, step: Callable[..., int], *arguments: Any) -> int:
        try:
            result = step(*arguments)
        except (EOFError, OSError, *UNPACKING_ERRORS) as error:
            is_codecs = isinstance(error, gzip.BadGzipFile) or str(error) == "Invalid data stream"
            if isinstance(error, OSError) and not is_codecs:  # The storage's, so worth a retry.
                raise
            name = self._codec.replace("bz2", "bzip2")
            reason = "it is cut short" if isinstance(error, EOFError) else error
            raise InputError(
                f"Cannot read {self._source}: its {name} data is damaged ({reason})."
            ) from None
        if self._bounded:  # By what has been read, so that a large file earns no large allowance.
            check_unpacked(self._stream.tell(), self._file.tell(), self._source)
        return result


def check_unpacked(
    size: int, packed_size: int, source: object, *, allowed: int = _ALWAYS_ALLOWED
) -> None:
    """Refuse a file of `packed_size` bytes that unpacks to `size`, if that is past the limit."""
    from dask.utils import parse_bytes  # Late, since readers of plain text need no Dask.

    given = options.max_unpacked()
    limit = max(allowed, _GREATEST_RATIO * packed_size)
    try:
        limit = limit if given is None else parse_bytes(given)
    except (ValueError, AttributeError, OverflowError):
        raise InputError(
            f"shoal.max-unpacked must be a size such as 20GB, not {given!r}."
        ) from None
    if size > limit:
        raise InputError(
            f"Cannot read {source}: {packed_size:,} bytes of it unpack to more than {limit:,}. "
            "If that is right, raise the limit, as with DASK_SHOAL__MAX_UNPACKED=20GB."
        )


def is_zip(content: bytes) -> bool:
    return content.startswith((b"PK\x03\x04", b"PK\x05\x06"))


class Archive:
    """A zip file. All that is `read` from it counts towards one limit."""

    def __init__(self, content: bytes | IO[bytes], source: object) -> None:
        file = io.BytesIO(content) if isinstance(content, bytes) else content
        try:
            self._zip = zipfile.ZipFile(file)
        except DAMAGE:
            raise InputError(f"Cannot read {source}: the zip is damaged or incomplete.") from None
        self._source, self._packed_size, self._size = source, file.seek(0, io.SEEK_END), 0

    @property
    def names(self) -> list[str]:
        """The files in it, without those that macOS adds."""
        hidden = re.compile(r"(?:^|/)(?:__MACOSX/|\._|\.DS_Store$|$)")
        return [name for name in self._zip.namelist() if not hidden.search(name)]

    def read(self, name: str) -> bytes:
        member = self._zip.getinfo(name)
        self._size += member.file_size  # zipfile yields no more than a member claims.
        check_unpacked(self._size, self._packed_size, self._source)
        self._check_method(member)
        with reading(f"{name} in {self._source}"), self._zip.open(member) as stream:
            return b"".join(iter(lambda: stream.read(_STEP), b""))

    def open(self, name: str) -> IO[bytes]:
        """Return a member as a stream with no limit, for a caller that keeps little at a time."""
        self._check_method(self._zip.getinfo(name))
        with reading(f"{name} in {self._source}"):
            return self._zip.open(name)

    def check_whole(self, *, allowed: int) -> None:
        """Apply the limit to all members, for a library that will unpack them itself."""
        members = self._zip.infolist()
        size = sum(member.file_size for member in members)
        check_unpacked(size, self._packed_size, self._source, allowed=allowed)
        for member in members:
            self._check_method(member)
            # Asked for a whole member, zipfile unpacks all there is before it heeds the claim.
            if self._true_size(member) > member.file_size:
                raise InputError(f"Cannot read {self._source}: the zip is damaged or incomplete.")

    def _true_size(self, member: zipfile.ZipInfo) -> int:
        longer = copy.copy(member)
        longer.file_size += 1
        try:
            with self._zip.open(longer) as stream:
                return sum(map(len, iter(lambda: stream.read(_STEP), b"")))
        except DAMAGE:
            return longer.file_size

    def _check_method(self, member: zipfile.ZipInfo) -> None:
        # zipfile unpacks the other methods in one step, however much comes out.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError(
                f"Cannot read {self._source}: {member.filename} is not compressed by the usual "
                "method, deflate. Unpack it first."
            )
