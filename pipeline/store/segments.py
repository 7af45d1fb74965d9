"""Segments, which are files of results that never change, and the receipts that point into them.

A segment has a random name before it is written, so that a crash later in the chunk cannot take its
earlier parts. It is not forced to disk, which would hold every chunk to the disk's speed. After a
power cut the parts' checksums fail, and those units run again.
"""

import functools
import mmap
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import google_crc32c

from shoal._atomic import FILE_MODE
from shoal.pipeline.serialize.pickles import Pickled
from shoal.pipeline.serialize.shared_memory import ALIGNMENT, framed, unframed, write_at

SUFFIX = ".segment"
# A map holds a descriptor, so the many small reads are copied.
_MAPPED_BYTES = 1 << 20

Bytes = bytes | bytearray | memoryview


class Store(NamedTuple):
    """A folder or a URL that holds segments."""

    url: str
    #: A file of this run's own, by which a worker can tell that it sees the same place.
    marker: str = ""

    @property
    def is_folder(self) -> bool:
        return "://" not in self.url

    def is_visible(self) -> bool:
        return bool(self.url) and (not self.marker or _has_marker(self))

    def path_of(self, name: str) -> str:
        return f"{self.url}/{os.path.basename(name)}"

    def write(self, name: str, content: Bytes) -> None:
        if not self.is_folder:
            self._system().pipe_file(self.path_of(name), bytes(content))
            return
        try:
            with open(self.path_of(name), "wb", opener=opener) as file:
                file.write(content)
        except OSError:
            self.remove([name])  # On a full disk, the index needs the room.
            raise

    def read(self, name: str, offset: int, size: int, *, mapped: bool = False) -> Bytes:
        """With `mapped`, a file's pages are shared until they are written to."""
        if not self.url:
            raise FileNotFoundError("no copy of it is left")
        if not self.is_folder:
            return self._read_object(self.path_of(name), offset, offset + size)
        with open(self.path_of(name), "rb", buffering=0) as file:
            if mapped and size >= _MAPPED_BYTES:
                lead = offset % mmap.ALLOCATIONGRANULARITY
                place = {"access": mmap.ACCESS_COPY, "offset": offset - lead}
                return memoryview(mmap.mmap(file.fileno(), lead + size, **place))[lead:]
            missing = memoryview(content := bytearray(size))
            file.seek(offset)
            while missing and (count := file.readinto(missing)):
                missing = missing[count:]
            return content

    def names(self) -> list[str]:
        with suppress(FileNotFoundError):
            if self.is_folder:
                return os.listdir(self.url)
            return [os.path.basename(x) for x in self._system().ls(self.url, False, refresh=True)]
        return []

    def remove(self, names: Iterable[str]) -> None:
        for path in map(self.path_of, names):
            with suppress(OSError):
                os.unlink(path) if self.is_folder else self._system().rm_file(path)

    def _read_object(self, path: str, start: int, stop: int) -> bytes:
        system = self._system()
        try:
            return bytes(system.cat_file(path, start=start, end=stop))
        except FileNotFoundError:
            raise
        except OSError:
            system.invalidate_cache(path)
            if system.size(path) < stop:  # A bucket refuses a range that is past the end.
                return b""
            raise

    def _system(self) -> Any:
        import fsspec

        return fsspec.url_to_fs(self.url)[0]


#: For segments that only Dask's workers hold.
NOWHERE = Store("")


@functools.lru_cache(64)
def _has_marker(store: Store) -> bool:
    if store.is_folder:
        return os.path.exists(store.path_of(store.marker))
    with suppress(Exception):  # This worker may lack the package, the keys or the route.
        return bool(store._system().info(store.path_of(store.marker)))
    return False


def opener(path: str, flags: int) -> int:
    """For `open`, to create a stored file."""
    return os.open(path, flags, FILE_MODE)


class Damaged(Exception):
    """What some receipts stand for is missing, or is not what was written."""

    def __init__(self, reason: str, checksums: frozenset[int]) -> None:
        super().__init__(reason, checksums)
        #: These tell the receipts apart.
        self.checksums = checksums

    def __str__(self) -> str:
        return str(self.args[0])


class Receipt(NamedTuple):
    """The pickled results of some units: their bytes if they are few, or else their place."""

    size: int
    checksum: int
    content: bytes | None = None
    store: Store = NOWHERE
    segment: str = ""
    offset: int = 0
    #: The module and name of each of the user's classes and functions that the results name.
    code: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, pickled: Pickled) -> "Receipt":
        content = b"".join(framed(pickled))
        return cls(len(content), google_crc32c.value(content), content)

    def read(self, *, mapped: bool = False) -> Bytes:
        """Return the bytes, or raise `Damaged`."""
        content: Bytes | None = self.content
        try:
            if content is None:
                content = self.store.read(self.segment, self.offset, self.size, mapped=mapped)
        except (OSError, ValueError) as error:
            # A bucket that is out of reach has lost nothing.
            if self.store.is_folder or isinstance(error, FileNotFoundError):
                raise self.damaged(str(error)) from None
            raise
        if len(content) != self.size or google_crc32c.value(content) != self.checksum:
            raise self.damaged("its checksum differs")
        return content

    def pickled(self, *, mapped: bool = False) -> Pickled:
        return unframed(memoryview(self.read(mapped=mapped)))

    def with_content(self, segment: Bytes | None = None) -> "Receipt":
        """Return a receipt that needs no store. `segment` is the whole of it, if it is at hand."""
        content = self.read() if segment is None else segment[self.offset :][: self.size]
        return self._replace(content=bytes(content))

    def damaged(self, reason: str) -> Damaged:
        return Damaged(reason, frozenset([self.checksum]))


def new_name() -> str:
    """A segment is named before it is written, so that a crash cannot take its earlier parts."""
    return os.urandom(16).hex() + SUFFIX


class SegmentWriter:
    """Appends results to one segment in a folder, straight from their own memory.

    It does not wait for the disk. What a power cut leaves unwritten fails its checksum.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._name, self._end = store, new_name(), 0
        self._descriptor: int | None = None

    def append(self, pieces: Iterable[bytes | memoryview]) -> Receipt:
        if self._descriptor is None:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            self._descriptor = opener(self._store.path_of(self._name), flags)
        start, size, checksum = self._end, 0, 0
        try:
            for piece in pieces:
                write_at(self._descriptor, start + size, piece)
                size, checksum = size + len(piece), google_crc32c.extend(checksum, piece)
        except OSError:
            os.ftruncate(self._descriptor, start)
            raise
        self._end += size + -size % ALIGNMENT
        return Receipt(size, checksum, None, self._store, self._name, start)

    def sync(self) -> None:
        if self._descriptor is not None:
            os.fsync(self._descriptor)

    def close(self) -> None:
        if self._descriptor is not None:
            descriptor, self._descriptor = self._descriptor, None
            os.close(descriptor)
            if not self._end:
                self._store.remove([self._name])


def packed(
    receipts: Sequence[Receipt], store: Store, least_bytes: int
) -> tuple[list[Receipt], str, bytes]:
    """Move the larger contents into a new segment. Return the receipts, its name and its bytes."""
    moved, name, pieces, end = list(receipts), new_name(), [], 0
    for number, receipt in enumerate(receipts):
        if receipt.content is not None and receipt.size >= least_bytes:
            moved[number] = receipt._replace(content=None, store=store, segment=name, offset=end)
            pieces += [receipt.content, padding := bytes(-receipt.size % ALIGNMENT)]
            end += receipt.size + len(padding)
    return moved, name, b"".join(pieces)
