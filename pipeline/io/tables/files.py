"""One of a table's files as a worker reads it: a piece at a time."""

import hashlib
import io
import os
import stat
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import IO, Any, Protocol, Self, TypeVar

from shoal._errors import InputError
from shoal.pipeline.io import compression
from shoal.pipeline.io.archives import member_of
from shoal.pipeline.io.damage import reading
from shoal.pipeline.io.tables.formats import START_BYTES, Format, format_of, table_in
from shoal.pipeline.io.text import recoded_pieces, uncuttable_encoding
from shoal.pipeline.io.urls import StorageOptions, file_system, local_path, open_url

_STEP = 1 << 22
_MARKS = ("ETag", "etag", "generation", "mtime", "LastModified", "Last-Modified", "created")
_kept = threading.local()


@dataclass(frozen=True)
class TableFile:
    #: As the user gave it, and as a process in any folder can open it.
    url: str
    path: str
    size: int | None
    #: It changes with the content, and so tells a checkpoint of a change.
    version: str
    has_ranges: bool
    format: Format = "text"
    #: Whether it can be read only from its start, as when it is compressed.
    is_stream: bool = False
    storage_options: StorageOptions = field(default=None, compare=False, repr=False)

    @classmethod
    def at(cls, url: str, storage_options: StorageOptions) -> Self:
        path = url if (local := local_path(url)) is None else os.path.abspath(local)
        with reading(url):
            size, mark = _state_of(path, storage_options)
            has_ranges = _serves_ranges(path, size, storage_options)
            file = cls(url, path, size, str(mark), has_ranges, storage_options=storage_options)
            with file.open() as stored:
                content = _unpacked(stored, url)
                start = content.read(START_BYTES)
            if mark is None:  # Only the content can tell of a change.
                with file.open(_STEP) as whole:
                    file = replace(file, version=hashlib.file_digest(whole, "sha256").hexdigest())  # type: ignore[call-overload]
        own = format_of(start, url)
        is_recoded = own in ("text", "json") and uncuttable_encoding(start, url)
        is_stream = content is not stored or bool(is_recoded) or size is None or not has_ranges
        return replace(file, format=own, is_stream=is_stream)

    def check_unchanged(self) -> None:
        size, mark = _state_of(self.path, self.storage_options)
        if size != self.size or (mark is not None and str(mark) != self.version):
            raise OSError(
                f"{self.url} has changed since read_table was called, or this worker sees another "
                "file by that name. Call read_table again."
            )

    def open(self, read_ahead: int = 1 << 16) -> IO[bytes]:
        file = open_url(self.path, self.storage_options, read_ahead=read_ahead * self.has_ranges)
        return file if self.has_ranges else io.BufferedReader(file)  # type: ignore[type-var]

    def content(self) -> bytes:
        """Return it whole and unpacked, for a format that cannot be read otherwise."""
        with self.open(_STEP) as file:
            content = compression.unpacked(file.read(), self.url)
        return unzipped(content, self.url)

    def pieces(self) -> Iterator[bytes]:
        """Yield its text, unpacked, in an encoding that has ASCII's bytes for ASCII."""
        with self.open(_STEP) as file:
            try:
                content = _unpacked(file, self.url)
                start = content.read(START_BYTES)
                pieces = chain([start], iter(partial(content.read, _STEP), b""))
                encoding = uncuttable_encoding(start, self.url)
                yield from recoded_pieces(encoding, pieces, self.url) if encoding else pieces
            except (zipfile.BadZipFile, zlib.error, EOFError) as error:
                raise InputError(f"Cannot read {self.url}: the zip is damaged ({error}).") from None


class Text:
    """A file's text by offsets. Of a stream, `memory` bytes before the last request are kept."""

    def __init__(self, file: TableFile, memory: int = 0) -> None:
        self._file, self._memory = file, memory
        self._plain = None if file.is_stream else file.open()
        self._pieces, self._start, self._held = file.pieces(), 0, bytearray()

    def read(self, start: int, stop: int) -> bytes:
        if self._plain:
            self._plain.seek(min(start, self._file.size or 0))
            return self._plain.read(max(0, min(stop, self._file.size or 0) - start))
        if start < self._start:
            self._pieces, self._start, self._held = self._file.pieces(), 0, bytearray()
        while True:
            passed = max(0, min(start - self._memory - self._start, len(self._held)))
            del self._held[:passed]
            self._start += passed
            if self._start + len(self._held) >= stop or (piece := next(self._pieces, None)) is None:
                return bytes(memoryview(self._held)[start - self._start : stop - self._start])
            self._held += piece

    def close(self) -> None:
        self._pieces = iter(())  # That closes the generator, and its file.
        if self._plain:
            self._plain.close()


class _Closable(Protocol):
    def close(self) -> None: ...


Cursor = TypeVar("Cursor", bound=_Closable)


@contextmanager
def resumed(key: Any, start: Callable[[], Cursor], *, is_last: bool) -> Iterator[Cursor]:
    """Yield this thread's cursor for `key`, and keep it for a later piece unless this is the last.

    A stream's pieces can be reached only from its start. This way a worker passes over it once,
    and not once for each of its pieces.
    """
    old_key, cursor = vars(_kept).pop("cursor", (None, None))
    if old_key != (key := (os.getpid(), key)):
        if cursor:
            cursor.close()
        cursor = start()
    try:
        yield cursor
    except BaseException:
        cursor.close()
        raise
    if is_last:
        cursor.close()
    else:
        _kept.cursor = key, cursor


def unzipped(content: bytes, source: object) -> bytes:
    """Return the table in a zip of one file, and any other content as it is."""
    if not compression.is_zip(content):
        return content
    name = table_in(archive := compression.Archive(content, source), source)
    return content if name is None else archive.read(name)


def _unpacked(file: IO[bytes], source: str) -> IO[bytes]:
    content = compression.open_unpacked(file, source, bounded=False)
    if not compression.is_zip(compression.first_bytes(content, 4)):
        return content
    name = table_in(archive := compression.Archive(content, source), source)
    content.seek(0)
    return content if name is None else archive.open(name)


def _state_of(path: str, storage_options: StorageOptions) -> tuple[int | None, Any]:
    """Return a file's size, and its time or the like. Either is None if the storage is silent."""
    if local_path(path) is not None:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"Workers cannot read {path}, which is not a file. Save it to one.")
        return status.st_size, status.st_mtime_ns
    if member := member_of(path):  # With no size it is a stream, as in its archive.
        options = (storage_options or {}).get(member.archive.partition("://")[0])
        size, mark = _state_of(member.archive, options)
        return None, mark and (size, mark)
    system, name = file_system(path, storage_options)
    system.invalidate_cache()
    details = system.info(name)
    return details.get("size"), next((details[x] for x in _MARKS if details.get(x)), None)


def _serves_ranges(url: str, size: int | None, storage_options: StorageOptions) -> bool:
    """A web server need not, and says so only when it is asked for one."""
    if not url.startswith(("http://", "https://")):
        return True
    with suppress(ValueError), open_url(url, storage_options, read_ahead=1) as file:
        return bool(size and file.seek(size - 1) and file.read(1))
    return False
