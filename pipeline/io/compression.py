"""Compressed files and zip archives, unpacked no further than a limit."""

import bz2
import copy
import gzip
import io
import lzma
import re
import shutil
import zipfile
import zlib
from collections.abc import Callable
from typing import IO, Any

from shoal._errors import InputError

_ALWAYS_ALLOWED = 128_000_000
_GREATEST_RATIO = 100
_STEP = 1 << 22

_PACKINGS: dict[str, tuple[bytes, Callable[[IO[bytes]], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)", bz2.open),
    "xz": (rb"\xfd7zXZ\x00", lzma.open),
}
#: What the standard library raises for damaged, encrypted or unsupported data.
_DAMAGE = (
    OSError,
    EOFError,
    RuntimeError,
    ValueError,
    OverflowError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
)


def packing_of(start: bytes) -> str | None:
    """Return "gzip", "bzip2" or "xz" for a file that begins with these ten bytes, or None."""
    return next((name for name, (magic, _) in _PACKINGS.items() if re.match(magic, start)), None)


def unpacked(content: bytes, source: object) -> bytes:
    """Return the content, unpacked if it is gzip, bzip2 or xz. `source` names it in errors."""
    if packing_of(content) is None:
        return content
    whole = io.BytesIO()
    shutil.copyfileobj(open_unpacked(io.BytesIO(content), source), whole, _STEP)
    return whole.getvalue()


def open_unpacked(file: IO[bytes], source: object) -> IO[bytes]:
    """Return a stream of a seekable file's content from its start, unpacked as `unpacked` does."""
    file.seek(0)
    packing = packing_of(file.read(10))
    file.seek(0)
    if packing is None:
        return file
    return io.BufferedReader(_Unpacking(file, packing, source))


class _Unpacking(io.RawIOBase):
    def __init__(self, file: IO[bytes], packing: str, source: object) -> None:
        self._stream = _PACKINGS[packing][1](file)
        self._file, self._packing, self._source = file, packing, source
        self._size = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count = self._stream.readinto(memoryview(buffer).cast("B")[:_STEP])
        except _DAMAGE as error:
            raise InputError(
                f"Cannot read {self._source}: its {self._packing} data is damaged ({error})."
            ) from None
        self._size += count
        # By what has been read so far, so that a large file does not earn a large allowance.
        check_unpacked(self._size, self._file.tell(), self._source)
        return count


def check_unpacked(
    size: int, packed_size: int, source: object, *, allowed: int = _ALWAYS_ALLOWED
) -> None:
    """Refuse a file of `packed_size` bytes that unpacks to `size`, if that is past the limit."""
    from dask.utils import parse_bytes  # Late, since readers of plain text need no Dask.

    from shoal._config import setting

    given = setting("max-unpacked")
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
    """A zip file in memory. All that is read from it counts towards one limit."""

    def __init__(self, content: bytes, source: object) -> None:
        try:
            self._zip = zipfile.ZipFile(io.BytesIO(content))
        except _DAMAGE:
            raise InputError(f"Cannot read {source}: the zip is damaged or incomplete.") from None
        self._source, self._packed_size, self._size = source, len(content), 0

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
        try:
            with self._zip.open(member) as stream:
                return b"".join(iter(lambda: stream.read(_STEP), b""))
        except _DAMAGE as error:
            raise InputError(f"Cannot unpack {name} in {self._source}: {error}.") from None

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
        except _DAMAGE:
            return longer.file_size

    def _check_method(self, member: zipfile.ZipInfo) -> None:
        # zipfile unpacks the other methods in one step, however much comes out.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError(
                f"Cannot read {self._source}: {member.filename} is not compressed by the usual "
                "method, deflate. Unpack it first."
            )
