"""Text files in any common encoding, plain or compressed."""

import codecs
import os
import re
import warnings
from pathlib import Path

from shoal.cluster.errors import InputError
from shoal.pipeline.data import dialect
from shoal.pipeline.data.unpacking import unpacked


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    """Return a file's content, unpacked if it is gzip, bzip2 or xz."""
    try:
        content = Path(path).read_bytes()
    except FileNotFoundError:
        raise InputError(f"Cannot read {path}: no such file.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    return unpacked(content, path)


def read_utf8(path: str | os.PathLike[str]) -> bytes:
    """Return a text file as UTF-8, with no byte-order mark and a line feed ending each line."""
    return to_utf8(read_bytes(path), path)


def read_text(path: str | os.PathLike[str]) -> str:
    """Return a text file as `read_utf8` does, decoded."""
    return read_utf8(path).decode()


def to_utf8(content: bytes, source: object) -> bytes:
    """Return text as `recoded` does, with a line feed ending each line."""
    return with_line_feeds(recoded(content, source))


def recoded(content: bytes, source: object) -> bytes:
    """Convert Unicode text, or else text in the chosen encoding. `source` names it in errors."""
    if wide := _wide_encoding(content):
        content = _decode(content, wide, source)
    elif b"\0" in content[:4096] or not _is_utf8(content):
        content = _decode_legacy(content, source)
    content = content.removeprefix(codecs.BOM_UTF8)
    if b"\0" in content[:4096]:
        raise InputError(f"Cannot read {source}: it is not a text file.")
    return content


def with_line_feeds(content: bytes) -> bytes:
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return content


def stream_encoding(start: bytes) -> str:
    """Return the encoding of text that is too long to see whole: UTF-8, unless it is UTF-16."""
    return _wide_encoding(start) or "utf-8-sig"


def _wide_encoding(content: bytes) -> str | None:
    if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = content[0:200:2], content[1:200:2]
    if odd.count(0) > 0.8 * len(odd) and 0 not in even:
        return "utf-16-le"
    if even.count(0) > 0.8 * len(even) and 0 not in odd:
        return "utf-16-be"
    return None


def _is_utf8(content: bytes) -> bool:
    try:
        return content.isascii() or bool(content.decode())
    except UnicodeDecodeError:
        return False


def _decode_legacy(content: bytes, source: object) -> bytes:
    if chosen := dialect.encoding():
        return _decode(content, chosen, source)
    # Western words have no long runs of accented letters, and none has what UTF-8 makes of one.
    if b"\0" not in content[:4096] and re.search(rb"[\x80-\xff]{4}|\xc3[\x80-\xbf]", content):
        warnings.warn(
            f"{source} is not UTF-8, so it is read as Windows-1252, which may garble it. Name its "
            f"encoding with {dialect.flag('encoding')}.",
            dialect.ReadingWarning,
            stacklevel=2,
        )
    try:
        return content.decode("cp1252").encode()
    except UnicodeDecodeError:
        return content.decode("latin-1").encode()


def _decode(content: bytes, encoding: str, source: object) -> bytes:
    try:
        return content.decode(encoding).encode()
    except UnicodeError:
        name = encoding.upper().removesuffix("-LE").removesuffix("-BE")
        raise InputError(f"Cannot read {source}: it is not valid {name} text.") from None
