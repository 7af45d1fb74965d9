"""A word model's saved form: its tables as they lie in memory, so that the file can be mapped.

The file is a header of little-endian 64-bit integers, then the arrays of `_ARRAYS`, each padded to
64 bytes. The header holds the magic bytes, the version, a checksum of all that follows it, the ids
of `Tables`, and the arrays' lengths.
"""

import mmap
import os
import struct
from typing import NamedTuple

import numpy as np

from shoal._atomic import atomic_write
from shoal._errors import InputError
from shoal.tasks._jit import frozen
from shoal.tasks.decoding.lm.kernels import CONTEXT, EDGE, Tables, are_sound

MAGIC, _VERSION = b"\x93SHOALLM", 1
_PREFIX, _FIELDS = struct.Struct("<8sqQ"), struct.Struct("<9q32x")
#: The four of `Tables`, the number of n-grams of each order, and the words, one a line.
_ARRAYS: list[np.dtype] = [EDGE, np.dtype("<u4"), EDGE, CONTEXT, np.dtype("<i8"), np.dtype("u1")]
_ALIGNMENT = 64
_CHECKSUM_LANES = 1 << 12


class Saved(NamedTuple):
    tables: Tables
    counts: tuple[int, ...]
    vocabulary: np.ndarray
    checksum: int


def starts_with(path: str | os.PathLike[str], *magics: bytes) -> bool:
    """Tell a file by its first bytes. A pipe is not opened, since that would use them up."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return file.read(len(MAGIC)).startswith(magics)


def content_of(path: str | os.PathLike[str], mapped: bool) -> memoryview:
    try:
        with open(path, "rb") as file:
            return memoryview(
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if mapped else file.read()
            )
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None


def write(
    path: str | os.PathLike[str], tables: Tables, counts: tuple[int, ...], vocabulary: np.ndarray
) -> None:
    arrays = [*tables[:4], np.array(counts, "<i8"), vocabulary]
    pieces: list[bytes | memoryview] = [_FIELDS.pack(*tables[4:], *map(len, arrays))]
    for array in arrays:
        pieces += [array.view(np.uint8).data, bytes(-array.nbytes % _ALIGNMENT)]
    body = b"".join(pieces)
    with atomic_write(path) as file:
        file.write(_PREFIX.pack(MAGIC, _VERSION, checksum_of(memoryview(body))))
        file.write(body)


def read(path: str | os.PathLike[str], *, mapped: bool, checked: int | None = None) -> Saved:
    """Open a saved model. One with the checksum `checked` has been read through already."""
    content = content_of(path, mapped)
    damaged = InputError(f"{path} is damaged or cut short. Save it again from its ARPA file.")
    offset = _PREFIX.size + _FIELDS.size
    if len(content) < offset:
        raise damaged
    _, version, checksum = _PREFIX.unpack_from(content)
    if version != _VERSION:
        raise InputError(
            f"{path} is in version {version} of the saved form, and this shoal reads version "
            f"{_VERSION}. Upgrade shoal, or save the model again from its ARPA file."
        )
    start, end, unknown, *lengths = _FIELDS.unpack_from(content, _PREFIX.size)
    arrays = []
    for dtype, length in zip(_ARRAYS, lengths, strict=True):
        size = length * dtype.itemsize
        if length < 1 or offset + size > len(content):
            raise damaged
        arrays.append(frozen(np.frombuffer(content, dtype, length, offset)))
        offset += size + -size % _ALIGNMENT
    lexicon, outlooks, ngrams, contexts, counts, vocabulary = arrays
    tables = Tables(lexicon, outlooks, ngrams, contexts, start, end, unknown)
    if offset != len(content):
        raise damaged
    if checksum != checked and not (
        checksum == checksum_of(content[_PREFIX.size :]) and are_sound(tables)
    ):
        raise damaged
    return Saved(tables, tuple(counts.tolist()), vocabulary, checksum)


def checksum_of(content: memoryview) -> int:
    """Sum 64-bit words in lanes, then weigh each lane. zlib's CRC would take most of a load."""
    words = np.frombuffer(content, "<u8", len(content) // 8)
    whole = len(words) - len(words) % _CHECKSUM_LANES
    lanes = words[:whole].reshape(-1, _CHECKSUM_LANES).sum(axis=0, dtype=np.uint64)
    lanes[: len(words) - whole] += words[whole:]
    return int((lanes * np.arange(1, 2 * _CHECKSUM_LANES, 2, dtype=np.uint64)).sum())
