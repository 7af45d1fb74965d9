"""The pieces of a SentencePiece model, which is a protocol buffer.

The model's field 1 repeats, once for each piece. A piece's field 1 is its text, and 3 its type.
"""

import re
from collections.abc import Iterator

from shoal._errors import InputError

# The first piece: its length, then its text's, and after the text the tag of its score.
_START = re.compile(rb"\n[\x07-\x7f]\n[\x01-\x7f].{1,127}?\x15", re.DOTALL)
_VARINT, _BYTES = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_PIECE, _TRAINER = 1, 2
_TEXT, _TYPE = 1, 3
_UNKNOWN, _CONTROL = 2, 3


def is_model(content: bytes) -> bool:
    return bool(_START.match(content))


def parse_model(content: bytes, source: object) -> tuple[list[str], tuple[str, ...]]:
    """Return the pieces in order, and those of them that are not text."""
    try:
        fields = list(_fields(content))
        pieces = [dict(_fields(value)) for number, value in fields if number == _PIECE]
        texts = [piece[_TEXT].decode() for piece in pieces]
        if _TRAINER not in dict(fields):  # It follows the last piece.
            raise ValueError
    except (IndexError, KeyError, ValueError):
        raise InputError(
            f"{source} is a SentencePiece model that is damaged or cut short."
        ) from None
    kinds = [piece.get(_TYPE) for piece in pieces]
    not_text = (bytes([_UNKNOWN]), bytes([_CONTROL]))
    return texts, tuple(text for text, kind in zip(texts, kinds, strict=True) if kind in not_text)


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the number and the bytes of each field."""
    stop = 0
    while stop < len(message):
        tag, start = _varint(message, stop)
        if tag & 7 == _VARINT:
            _, stop = _varint(message, start)
        elif tag & 7 == _BYTES:
            size, start = _varint(message, start)
            stop = start + size
        else:
            stop = start + _FIXED_SIZES[tag & 7]
        if stop > len(message):
            raise ValueError
        yield tag >> 3, message[start:stop]


def _varint(message: bytes, position: int) -> tuple[int, int]:
    value = 0
    for place in range(10):
        value |= (message[position + place] & 0x7F) << 7 * place
        if message[position + place] < 0x80:
            return value, position + place + 1
    raise ValueError
