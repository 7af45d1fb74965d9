"""Numbering the distinct values of long arrays, in order of appearance.

A hash table of millions of entries misses the cache at each step. These kernels hash first and
fetch slots ahead, which makes them several times quicker than those of Arrow and pandas. Shorter
arrays go to those libraries, and wait for no compiler.
"""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shoal.tasks._jit import frozen
from shoal.tasks.linkage.encoding.cleaning import utf8_bytes
from shoal.tasks.linkage.kernels.hashing import all_equal_their_firsts, hash_texts, number_keys

_LONG = 100_000


def number_hashes(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each unsigned key's number, and where each number first stands."""
    # NumPy asks for huge pages, which halve the cost of a random access. Numba does not.
    slots = np.zeros(2 << (len(keys) * 3 // 4).bit_length(), np.uint32)
    numbers, firsts = np.empty(len(keys), np.int32), np.empty(len(keys), np.int32)
    distinct = np.empty(len(keys) + 1, np.uint64)
    return numbers, firsts[: number_keys(frozen(keys, np.uint64), slots, distinct, numbers, firsts)]


def number_integers(keys: np.ndarray) -> np.ndarray:
    """Return each int64 key's number."""
    if len(keys) < _LONG:
        return pd.factorize(keys, size_hint=len(keys))[0]
    return number_hashes(keys.view(np.uint64))[0]


def number_texts(values: pa.LargeStringArray) -> tuple[np.ndarray, pa.LargeStringArray]:
    """Return each value's int32 number, and the distinct values. Null counts as empty text."""
    if values.null_count:
        values = _with_empty_for_null(values)
    if len(values) >= _LONG:
        data, starts = utf8_bytes(values)
        numbers, firsts = number_hashes(hash_texts(data, starts))
        if all_equal_their_firsts(data, starts, numbers, firsts):  # No two shared a hash.
            return numbers, values.take(firsts)
    encoded = values.dictionary_encode()
    return encoded.indices.to_numpy(), encoded.dictionary


def _with_empty_for_null(values: pa.LargeStringArray) -> pa.LargeStringArray:
    buffers = values.buffers()[1:]
    bare = pa.LargeStringArray.from_buffers(len(values), *buffers, offset=values.offset)
    # A null nearly always has no bytes, so there is nothing to copy.
    if (pc.sum(pc.binary_length(values)).as_py() or 0) == len(utf8_bytes(bare)[0]):
        return bare
    return values.fill_null("")
