"""Text files in any common encoding, plain or gzipped."""

import codecs
import gzip
import os
import zlib
from pathlib import Path

from shoal.cluster.errors import InputError


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    """Return a file's content, unpacked if it is gzipped."""
    try:
        content = Path(path).read_bytes()
    except FileNotFoundError:
        raise InputError(f"Cannot read {path}: no such file.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if not content.startswith(b"\x1f\x8b"):
        return content
    try:
        return gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: its gzip data is damaged ({error}).") from None


def read_utf8(path: str | os.PathLike[str]) -> bytes:
    """Return a text file as UTF-8, with no byte-order mark and a line feed ending each line."""
    return to_utf8(read_bytes(path), path)


def read_text(path: str | os.PathLike[str]) -> str:
    """Return a text file as `read_utf8` does, decoded."""
    return read_utf8(path).decode()


def to_utf8(content: bytes, source: object) -> bytes:
    """Convert UTF-8, UTF-16 or Windows-1252 text. `source` names it in errors."""
    if wide := _utf16_encoding(content):
        try:
            content = content.decode(wide).encode()
        except UnicodeDecodeError:
            raise InputError(f"Cannot read {source}: it is not valid UTF-16 text.") from None
    content = content.removeprefix(codecs.BOM_UTF8)
    if b"\0" in content[:4096]:
        raise InputError(f"Cannot read {source}: it is not a text file.")
    if not content.isascii():
        content = _decode_narrow(content).encode()
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return content


def stream_encoding(start: bytes) -> str:
    """Return the encoding of text that is too long to see whole: UTF-8, unless it is UTF-16."""
    return _utf16_encoding(start) or "utf-8-sig"


def _utf16_encoding(content: bytes) -> str | None:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = content[0:200:2], content[1:200:2]
    if odd.count(0) > 0.8 * len(odd) and 0 not in even:
        return "utf-16-le"
    if even.count(0) > 0.8 * len(even) and 0 not in odd:
        return "utf-16-be"
    return None


def _decode_narrow(content: bytes) -> str:
    for encoding in ("utf-8", "cp1252"):
        try:
            return content.decode(encoding)
        except UnicodeDecodeError:
            continue
    return content.decode("latin-1")
