"""What all of KenLM's binary files share: the header, and the words at the end.

Between the two lie a table of the words' hashes, and the n-grams, as a trie or as hash tables.
KenLM numbers its words from 0, which is ``<unk>``.
"""

import math
import re
import struct
from typing import Any, NamedTuple

import numpy as np

from shoal._errors import InputError

MAGIC = b"mmap lm "
PROBING, REST_PROBING, TRIE, QUANTISED, COMPRESSED, QUANTISED_COMPRESSED = range(6)
UNKNOWN = b"<unk>"
#: Where the header says whether the words' spellings are in the file.
HAS_WORDS_AT = 100

_VERSION = 5
# After the first line come values by which to tell another byte order or size of integer.
_HEADER = struct.Struct("<56s32sB3xfi?3xI")
_TEST_VALUES = struct.pack("<3f3IQ", 0, 1, -0.5, 1, 2**32 - 1, 0, 1)
_MURMUR, _MASK = 0xC6A4A7935BD1E995, 2**64 - 1


class Cursor:
    """Takes a file's parts in order. No size in the file is believed before it is seen to fit."""

    def __init__(self, content: np.ndarray, path: object) -> None:
        self.content, self.path, self.offset = content, path, 0

    def take(self, dtype: Any, count: int) -> np.ndarray:
        start = self.offset
        self.offset += np.dtype(dtype).itemsize * count
        self.check(self.offset <= len(self.content))
        return self.content[start : self.offset].view(dtype)

    def check(self, is_sound: Any) -> None:
        if not is_sound:
            raise InputError(
                f"{self.path} is a KenLM binary file that is damaged or cut short. Copy it again, "
                "or give the ARPA file that it was built from."
            )


class Header(NamedTuple):
    kind: int
    counts: tuple[int, ...]
    #: A hash table's slots for each of its entries.
    multiplier: float
    has_words: bool


def read_header(cursor: Cursor) -> Header:
    fields = _HEADER.unpack(cursor.take(np.uint8, _HEADER.size).tobytes())
    line, test_values, order, multiplier, kind, has_words, kind_version = fields
    if b"incomplete" in line:
        raise InputError(f"KenLM did not finish building {cursor.path}. Run build_binary again.")
    version = re.search(rb"format version (\d+)\n", line)
    cursor.check(version)
    is_known = PROBING <= kind <= QUANTISED_COMPRESSED and kind_version == (kind >= TRIE)
    if not (version and int(version[1]) == _VERSION and test_values == _TEST_VALUES and is_known):
        raise InputError(
            f"{cursor.path} is from a version of KenLM, or a kind of machine, whose binary files "
            "shoal does not read. Give the ARPA file that it was built from."
        )
    counts = tuple(cursor.take("<u8", order).tolist())
    cursor.take(np.uint8, -cursor.offset % 8)
    cursor.check(order >= 2 and counts[0] and math.isfinite(multiplier) and multiplier < 1e6)
    return Header(kind, counts, multiplier, has_words)


def read_words(cursor: Cursor, count: int) -> list[bytes]:
    """Return the spellings that end the file."""
    text = cursor.content[cursor.offset :].tobytes()
    cursor.check(text.count(b"\0") == count and text.endswith(b"\0") and b"\n" not in text)
    words = text.split(b"\0")[:-1]
    cursor.check(words[0] == UNKNOWN and all(words))
    return words


def match_words(numbers: dict[int, int], count: int, candidates: list[bytes]) -> list[bytes]:
    """Spell the words that a file holds only as hashes. Any that stay unknown are ``<unk>``."""
    words = [UNKNOWN] * count
    for word in [b"<s>", b"</s>", *candidates]:
        if number := numbers.get(_murmur_hash(word)):
            words[number] = word
    return words


def _murmur_hash(word: bytes) -> int:
    """Austin Appleby's MurmurHash64A, with a seed of zero."""
    state, whole = len(word) * _MURMUR & _MASK, len(word) - len(word) % 8
    for (block,) in struct.iter_unpack("<Q", word[:whole]):
        block = block * _MURMUR & _MASK
        state = (state ^ (block ^ block >> 47) * _MURMUR) * _MURMUR & _MASK
    if whole < len(word):
        state = (state ^ int.from_bytes(word[whole:], "little")) * _MURMUR & _MASK
    state = (state ^ state >> 47) * _MURMUR & _MASK
    return state ^ state >> 47
