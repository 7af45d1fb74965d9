"""The records in files: lines, TFRecord, or whatever a parser yields."""

import gzip
import io
import re
import struct
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any

import google_crc32c

from shoal._errors import InputError
from shoal.pipeline.io.archives import own_name
from shoal.pipeline.io.compression import first_bytes, open_unpacked
from shoal.pipeline.io.damage import UNPACKING_ERRORS
from shoal.pipeline.io.text import stream_encoding
from shoal.pipeline.io.urls import StorageOptions, open_url

Parser = Callable[[IO[bytes]], Iterable[Any]]

_TAR = re.compile(rb"ustar(  )?\0")
_END = object()
_LONGEST_LINE, _LONGEST_RECORD = 2**28, 2**31
_BLOCK, _PIECE = 1 << 16, 1 << 24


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
    from fsspec.utils import infer_compression

    codec = infer_compression(own_name(path))
    codec = None if codec == "zip" else codec  # An archive has many files: see fsspec's zip://.
    with open_url(path, storage_options) as file:
        try:
            # TensorFlow compresses without a suffix, but a length may begin as gzip does.
            is_ours = parse is _lines or (parse is _tfrecords and not _starts_with_length(file))
            yield from parse(
                open_unpacked(file, path, codec, bounded=False) if codec or is_ours else file
            )
        except (_Damaged, gzip.BadGzipFile, *UNPACKING_ERRORS) as error:
            raise InputError(f"Cannot read {path}: {error}.") from None
        except Exception as error:
            if isinstance(error, EOFError) and (codec or parse in (_lines, _tfrecords)):
                raise InputError(f"Cannot read {path}: it is cut short.") from None
            if not (isinstance(error, InputError) and path in str(error)):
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


def _lines(file: IO[bytes]) -> Iterator[str]:
    start = first_bytes(file, 265)
    if kind := "zip" if start.startswith(b"PK\3\4") else "tar" if _TAR.match(start, 257) else "":
        raise _Damaged(f"it is a {kind} archive. Name the files in it, as in {kind}://**::ARCHIVE")
    encoding = stream_encoding(start[:200])
    try:
        with io.TextIOWrapper(file, encoding) as text:
            while line := text.readline(_BLOCK):
                yield line[:-1] if line[-1] == "\n" else _long_line(line, text)
    except UnicodeError:
        name = "UTF-8" if encoding == "utf-8-sig" else "UTF-16"
        raise _Damaged(f"it is not {name} text. Give a parser that decodes it") from None


def _long_line(start: str, text: IO[str]) -> str:
    """Read the rest of a line in pieces, since a small compressed file may hold an endless one."""
    pieces = [start]
    while not pieces[-1].endswith("\n") and (piece := text.readline(_BLOCK)):
        pieces.append(piece)
        if (len(pieces) - 1) * _BLOCK >= _LONGEST_LINE:
            raise _Damaged(f"it has a line of over {_LONGEST_LINE:,} characters. Give a parser")
    return "".join(pieces).removesuffix("\n")


def _up_to(file: IO[bytes], size: int) -> bytes:
    """Read bytes. `read` alone would reserve them all, however short the file is."""
    if size <= _PIECE:
        return file.read(size)
    return b"".join(file.read(min(_PIECE, size - done)) for done in range(0, size, _PIECE))


def _checksum(content: bytes) -> bytes:
    crc = google_crc32c.value(content)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


def _starts_with_length(file: IO[bytes]) -> bool:
    header = first_bytes(file, 12)
    return _checksum(header[:8]) == header[8:]


def _tfrecords(file: IO[bytes]) -> Iterator[bytes]:
    """Each record is its length, the length's checksum, the data, and the data's checksum."""
    number = 0
    while header := file.read(12):
        if len(header) < 12:
            raise _Damaged(f"record {number} is cut short")
        if _checksum(header[:8]) != header[8:]:
            raise _Damaged(f"record {number} has a damaged length, or this is not a TFRecord file")
        if (size := int.from_bytes(header[:8], "little")) > _LONGEST_RECORD:
            raise _Damaged(f"record {number} claims {size:,} bytes, and the limit is 2 GiB")
        content, expected = _up_to(file, size), file.read(4)
        if len(expected) < 4:
            raise _Damaged(f"record {number} is cut short")
        if _checksum(content) != expected:
            raise _Damaged(f"record {number} does not match its checksum")
        yield content
        number += 1
