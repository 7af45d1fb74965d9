"""The records in files: lines, TFRecord, or whatever a parser yields."""

import gzip
import io
import struct
import zlib
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any

from shoal.cluster.errors import InputError
from shoal.pipeline.data.text import stream_encoding
from shoal.pipeline.data.urls import StorageOptions, open_url

Parser = Callable[[IO[bytes]], Iterable[Any]]

_GZIP = b"\x1f\x8b\x08"
_END = object()


class _Damaged(Exception):
    """A parser of ours has met bad content. `read` adds the file's name."""


def parser_for(parse: str | Parser) -> Parser:
    if callable(parse):
        return parse
    if parse not in ("lines", "tfrecord"):
        raise InputError(f'parse must be "lines", "tfrecord" or a function, not {parse!r:.80}.')
    return _lines if parse == "lines" else _tfrecords


def read(parse: Parser, storage_options: StorageOptions, path: str) -> Generator[Any, None, None]:
    """Yield one file's records, unpacking it if its name says that it is compressed."""
    from fsspec.compression import compr
    from fsspec.utils import infer_compression

    with ExitStack() as stack:
        file = stack.enter_context(open_url(path, storage_options))
        codec = infer_compression(path)
        try:
            if codec and codec != "zip":  # An archive has many files: see fsspec's zip://.
                file = stack.enter_context(compr[codec](file, mode="rb"))
            yield from parse(file)
        except (_Damaged, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"Cannot read {path}: {error}.") from None
        except Exception as error:
            if isinstance(error, EOFError) and (codec or parse in (_lines, _tfrecords)):
                raise InputError(f"Cannot read {path}: it is cut short.") from None
            error.add_note(f"While reading {path}")
            raise


@dataclass(frozen=True)
class Stream:
    """One host's share of a source's records. It can be read many times."""

    paths: Sequence[str]
    read: Callable[[str], Generator[Any, None, None]]
    width: int
    host: int
    hosts: int

    def __iter__(self) -> Iterator[Any]:
        if len(self.paths) >= self.hosts:
            return self._in_turn(self.paths[self.host :: self.hosts])
        return islice(self._in_turn(self.paths), self.host, None, self.hosts)

    def _in_turn(self, paths: Sequence[str]) -> Iterator[Any]:
        waiting = map(self.read, paths)
        reading = deque(islice(waiting, self.width))
        while len(reading) > 1:
            if (record := next(reading[0], _END)) is _END:
                reading.popleft()
                reading.extendleft(islice(waiting, 1))  # The next file takes its turn.
            else:
                reading.rotate(-1)
                yield record
        for records in (*reading, *waiting):
            yield from records


def _start(file: IO[bytes], size: int) -> bytes:
    """Return a file's first bytes, and leave them to be read."""
    if hasattr(file, "peek"):  # It may be a pipe.
        return file.peek(size)[:size]
    start = file.read(size)
    file.seek(0)
    return start


def _lines(file: IO[bytes]) -> Iterator[str]:
    if _start(file, 3) == _GZIP:
        file = gzip.GzipFile(fileobj=file)  # type: ignore[assignment]
    encoding = stream_encoding(_start(file, 200))
    try:
        with io.TextIOWrapper(file, encoding) as text:
            for line in text:
                yield line.removesuffix("\n")
    except UnicodeError:
        name = "UTF-8" if encoding == "utf-8-sig" else "UTF-16"
        raise _Damaged(f"it is not {name} text. Give a parser that decodes it") from None


def _tfrecords(file: IO[bytes]) -> Iterator[bytes]:
    """Each record is its length, the length's checksum, the data, and the data's checksum."""
    from google_crc32c import value as crc32c

    def checksum(content: bytes) -> bytes:
        crc = crc32c(content)
        return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)

    # TensorFlow compresses without a suffix, but a length may begin as gzip does.
    start = _start(file, 12)
    if start.startswith(_GZIP) and checksum(start[:8]) != start[8:]:
        file = gzip.GzipFile(fileobj=file)  # type: ignore[assignment]
    number = 0
    while header := file.read(12):
        if len(header) < 12:
            raise _Damaged(f"record {number} is cut short")
        if checksum(header[:8]) != header[8:]:
            raise _Damaged(f"record {number} has a damaged length, or this is not a TFRecord file")
        content, expected = file.read(int.from_bytes(header[:8], "little")), file.read(4)
        if len(expected) < 4:
            raise _Damaged(f"record {number} is cut short")
        if checksum(content) != expected:
            raise _Damaged(f"record {number} does not match its checksum")
        yield content
        number += 1
