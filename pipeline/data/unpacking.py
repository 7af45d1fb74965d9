"""Compressed files and zip archives, unpacked no further than a limit."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable
from typing import IO, Any

from shoal.cluster.errors import InputError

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
    if (packing := packing_of(content)) is None:
        return content
    whole = io.BytesIO()
    try:
        with _PACKINGS[packing][1](io.BytesIO(content)) as stream:
            while piece := stream.read(_STEP):
                check_unpacked(whole.tell() + len(piece), len(content), source)
                whole.write(piece)
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(
            f"Cannot read {source}: its {packing} data is damaged ({error})."
        ) from None
    return whole.getvalue()


def check_unpacked(size: int, packed_size: int, source: object) -> None:
    """Refuse a file of `packed_size` bytes that unpacks to `size`, if that is past the limit."""
    from dask.utils import parse_bytes  # Late, since readers of plain text need no Dask.

    from shoal.cluster.config import setting

    given = setting("max-unpacked")
    limit = max(_ALWAYS_ALLOWED, _GREATEST_RATIO * packed_size)
    try:
        limit = limit if given is None else parse_bytes(given)
    except (ValueError, AttributeError, OverflowError):
        raise InputError(
            f"shoal.max-unpacked must be a size such as 20GB, not {given!r}."
        ) from None
    if size > limit:
        raise InputError(
            f"Cannot read {source}: its {packed_size:,} bytes unpack to more than {limit:,}. If "
            "that is right, raise the limit, as with DASK_SHOAL__MAX_UNPACKED=20GB."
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
        return b"".join(self.pieces(name))

    def pieces(self, name: str) -> Iterable[bytes]:
        member = self._zip.getinfo(name)
        self._size += member.file_size  # zipfile yields no more than a member claims.
        check_unpacked(self._size, self._packed_size, self._source)
        # zipfile unpacks the other methods in one step, however much comes out.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError(
                f"Cannot read {self._source}: {name} is not compressed by the usual method, "
                "deflate. Unpack it first."
            )
        try:
            with self._zip.open(member) as stream:
                while piece := stream.read(_STEP):
                    yield piece
        except _DAMAGE as error:
            raise InputError(f"Cannot unpack {name} in {self._source}: {error}.") from None
