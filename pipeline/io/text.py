"""Text files in Unicode, Windows-1252 or a named encoding, plain or compressed."""

import codecs
import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice

from shoal._errors import InputError
from shoal.pipeline.io import options
from shoal.pipeline.io.compression import unpacked
from shoal.pipeline.io.damage import reading
from shoal.pipeline.io.urls import open_url

_UTF_32_MARKS = (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, *_UTF_32_MARKS)
#: Bytes that are more than a sign such as £, ° or a dash, which would say nothing of an encoding.
_TELLING = re.compile(rb"[\x81-\x84\x86-\x90\xc0-\xd6\xd8-\xff]")
_LIKE_UTF8 = re.compile(rb"\xc3[\x80-\xbf]")
_WORD_BYTES = bytes(n if n > 127 or bytes([n]).isalpha() else 32 for n in range(256))
_BLOCK, _SAMPLE_BLOCKS = 1 << 16, 64


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    """Return the content of a file or a URL, unpacked if it is gzip, bzip2 or xz."""
    with reading(path), open_url(path) as file:
        content = file.read()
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
    """Return text as UTF-8 with no byte-order mark, or refuse it. `source` names it in errors."""
    content = recoded_from(encoding_of(content, source), content, source)
    check_is_text(content, source)
    return content.removeprefix(codecs.BOM_UTF8)


def encoding_of(content: bytes, source: object) -> str:
    """Return the encoding of a file's content, or of the `encoding_clue` of each of its pieces."""
    if (encoding := _encoding(content)) is None:
        raise _refusal(source, content, None)
    return encoding


def encoding_clue(piece: bytes) -> bytes:
    """Return a few bytes that say as much of the encoding as a piece of a file does."""
    if piece.isascii():
        return b""
    found = _LIKE_UTF8.search(piece)
    clue = found[0] if found else b""
    return clue if is_utf8(piece) else b" \xa0 ".join([clue, _words(piece)])


def is_utf8(content: bytes) -> bool:
    try:
        return content.isascii() or bool(content.decode())
    except UnicodeDecodeError:
        return False


def recoded_from(encoding: str, content: bytes, source: object) -> bytes:
    try:
        return content if encoding == "utf-8" else content.decode(encoding).encode()
    except UnicodeError:
        raise _refusal(source, content, encoding) from None


def check_is_text(content: bytes, source: object) -> None:
    if b"\0" in content[:4096]:
        raise _refusal(source, content, None)


def uncuttable_encoding(start: bytes, source: object) -> str | None:
    """Return a file's encoding if its bytes cannot be cut at line feeds, as UTF-16's cannot."""
    if _is_wide(start):
        return encoding_of(start, source)
    given = options.encoding()
    return given if given and given.startswith("iso2022") and start.isascii() else None


def recoded_pieces(encoding: str, pieces: Iterable[bytes], source: object) -> Iterator[bytes]:
    try:
        yield from (text.encode() for text in codecs.iterdecode(pieces, encoding))
    except UnicodeError:
        raise _refusal(source, b"", encoding) from None


def with_line_feeds(content: bytes) -> bytes:
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return content


def stream_encoding(start: bytes) -> str:
    """Return the encoding of text that is too long to see whole: UTF-8, unless it is UTF-16."""
    return (_is_wide(start) and _wide_encoding(start)) or "utf-8-sig"


def _encoding(content: bytes) -> str | None:
    if _is_wide(content):
        chosen = None if content.startswith(_WIDE_MARKS) else options.encoding()
        return chosen or _wide_encoding(content)
    if content.isascii():  # Or ISO 2022, which writes Japanese with ASCII's bytes and escapes.
        return (b"\x1b$" in content[:_BLOCK] and options.encoding()) or "utf-8"
    if is_utf8(content):
        return "utf-8"
    # UTF-8 that is damaged, or was joined to other text, passes for Windows-1252.
    was_utf8 = content.startswith(codecs.BOM_UTF8) or _LIKE_UTF8.search(content)
    if (chosen := options.encoding()) == "utf-8":
        return None
    return chosen if chosen or was_utf8 else _recognised(_words(content), ["cp1252"])


def _is_wide(content: bytes) -> bool:
    return content.startswith(_WIDE_MARKS) or b"\0" in content[:200]


def _wide_encoding(content: bytes) -> str | None:
    if content.startswith(_WIDE_MARKS):
        return "utf-32" if content.startswith(_UTF_32_MARKS) else "utf-16"
    return _recognised(content, ["utf_16_le", "utf_16_be"])


def _recognised(sample: bytes, encodings: list[str]) -> str | None:
    from charset_normalizer import from_bytes

    # At its usual threshold, one word such as INFORMAÇÃO is taken for a mess.
    match = from_bytes(sample or b" ", cp_isolation=encodings, threshold=0.3).best()
    return match.encoding if match else None


def _words(content: bytes) -> bytes:
    """Return the words that are not ASCII. Of a whole table, the library would sample digits."""
    blocks = (content[start : start + _BLOCK] for start in range(0, len(content), _BLOCK))
    sample = b" ".join(islice((block for block in blocks if not block.isascii()), _SAMPLE_BLOCKS))
    return b" ".join(filter(_TELLING.search, dict.fromkeys(sample.translate(_WORD_BYTES).split())))


def _refusal(source: object, content: bytes, encoding: str | None) -> InputError:
    if encoding:
        problem = f"valid {encoding} text"
    else:
        problem = "a text file" if b"\0" in content[:4096] else "known as Unicode or Windows-1252"
    return InputError(
        f"Cannot read {source}: it is not {problem}. Name its encoding, such as cp1252, cp1251 or "
        f"shift_jis, with {options.flag('encoding')}."
    )
