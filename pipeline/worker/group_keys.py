"""Keys of groups: which are equal, and a hash of them that is the same in every process.

The hash decides a group's bucket and its place in the order. Only equality decides what meets.
"""

import copy
import dataclasses
import datetime as dt
import zlib
from collections.abc import Sequence
from enum import Enum
from numbers import Number
from pathlib import PurePath
from typing import Any
from uuid import UUID

from shoal._imported import is_a
from shoal.pipeline.errors import describe

#: Hashes are below this.
HASHES = 1 << 32
_EPOCH, _MICROSECOND = dt.datetime(1970, 1, 1), dt.timedelta(microseconds=1)
_PLAIN = frozenset([str, int, bool, bytes, type(None)])


def checked_key(key: Any) -> Any:
    """Return a key with None for each missing value, or raise if it cannot be one."""
    if type(key) in _PLAIN or (type(key) is tuple and _PLAIN.issuperset(map(type, key))):
        return key
    if isinstance(key, tuple):
        return getattr(key, "_make", tuple)(map(checked_key, key))
    if _is_missing(key):
        return None
    _hash_of(key)
    hash(key)
    if type(key) is frozenset:
        return frozenset(map(checked_key, key))
    for field in dataclasses.fields(key) if dataclasses.is_dataclass(type(key)) else ():
        given = getattr(key, field.name)
        if field.compare and (own := checked_key(given)) is not given:
            object.__setattr__(key := copy.copy(key), field.name, own)
    return key


def hashes_of(keys: Sequence[Any]) -> Any:
    """Return an array of the keys' hashes, which are spread evenly."""
    import numpy as np

    kinds = set(map(type, keys))
    if kinds <= {int, float, bool}:
        found = map(hash, keys)
    elif kinds == {str} and "".join(keys).isascii():
        found = map(zlib.crc32, map(str.encode, keys))
    else:
        found = map(_hash_of, keys)
    return mixed(np.fromiter(found, np.int64, len(keys)).view(np.uint64))


def mixed(numbers: Any) -> Any:
    """Spread 64-bit numbers over the hashes, as SplitMix64 does."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        numbers = (numbers ^ (numbers >> shift)) * numbers.dtype.type(factor)
    return numbers >> 32


def _is_missing(value: Any) -> bool:
    if is_a(value, "pandas.api.typing", "NAType", "NaTType"):
        return True
    return (isinstance(value, Number) or is_a(value, "numpy", "datetime64")) and value != value


def _hash_of(key: Any) -> int:
    """Python's own hashes of numbers, and of tuples of them, are the same in every process."""
    if isinstance(key, str | PurePath):
        return zlib.crc32(str.encode(key if isinstance(key, str) else str(key), errors="replace"))
    if type(key) is int:
        return hash(key)
    if isinstance(key, tuple):
        return hash(tuple(map(_hash_of, key)))
    if key is None or _is_missing(key):
        return 0
    if is_a(key, "numpy", "datetime64", "timedelta64"):
        return hash(int(key.astype(f"{key.dtype.char}8[us]").astype("i8")))
    if isinstance(key, Number | UUID) or is_a(key, "numpy", "bool_"):
        return hash(key)
    if isinstance(key, bytes):
        return zlib.crc32(key)
    if isinstance(key, frozenset):
        return hash(sum(map(_hash_of, key)))
    return _hash_of(_in_plain_terms(key))


def _in_plain_terms(key: Any) -> Any:
    if isinstance(key, dt.datetime):
        epoch = _EPOCH if key.utcoffset() is None else _EPOCH.replace(tzinfo=dt.UTC)
        return (key - epoch) // _MICROSECOND
    if isinstance(key, dt.timedelta):
        return key // _MICROSECOND
    if isinstance(key, dt.date):
        return key.toordinal()
    if isinstance(key, dt.time):
        return None if key.tzinfo else (key.hour, key.minute, key.second, key.microsecond)
    if isinstance(key, Enum):
        return key.name
    if is_a(key, "pandas", "Period"):
        return key.ordinal
    if is_a(key, "pandas", "Interval"):
        return key.left, key.right
    if dataclasses.is_dataclass(type(key)):
        return tuple(getattr(key, x.name) for x in dataclasses.fields(key) if x.compare)
    advice = "Use text, a number, a date or a tuple of them"
    if is_a(key, "pandas", "Series", "DataFrame"):
        advice = "To group a table's rows, give the names of columns in place of a function"
    raise TypeError(f"{describe(key)} cannot be a key. {advice}.")
