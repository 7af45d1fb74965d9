"""A matrix's entries, put in order by counting. Entries of one cell keep the order they had."""

from typing import Any

import numpy as np
from scipy import sparse

from shoal.tasks._jit import kernel, warm_up

#: Columns are sorted by at most so many bits at a time.
_DIGIT_BITS = 16


def entries_of(rows: np.ndarray, columns: np.ndarray, values: Any, dtype: Any) -> np.ndarray:
    """Return an array of records, which moves and is stored as one piece."""
    entries = np.empty(len(rows), _record(dtype))
    entries["row"], entries["column"], entries["value"] = rows, columns, values
    return entries


def joined(pieces: list[bytes], dtype: Any) -> np.ndarray:
    """Return the entries that these are the bytes of."""
    return np.frombuffer(bytearray().join(pieces), _record(dtype))


def _record(dtype: Any) -> np.dtype:
    return np.dtype([("row", np.int32), ("column", np.int32), ("value", dtype)])


def sorted_by(entries: np.ndarray, keys: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the entries in the order of their keys, which are below `count`, and each's start."""
    ordered, starts = np.empty_like(entries), np.zeros(count + 2, np.int64)
    _sort_by(entries, np.ascontiguousarray(keys, np.int32), starts, ordered)
    return ordered, starts[:-1]


def by_column(entries: np.ndarray, column_count: int) -> np.ndarray:
    """Return the entries in the order of their columns."""
    bits = (column_count - 1).bit_length() or 1
    digit = -(-bits // -(-bits // _DIGIT_BITS))
    for shift in range(0, bits, digit):
        entries, _ = sorted_by(entries, (entries["column"] >> shift) & ~(-1 << digit), 1 << digit)
    return entries


def as_rows(entries: np.ndarray, first: int, shape: tuple[int, int]) -> sparse.csr_array:
    """Return the rows from `first` on, in float64. Each cell's entries keep their order."""
    entries = by_column(entries, shape[1])
    entries, starts = sorted_by(entries, entries["row"] - first, shape[0])
    starts = starts.astype(np.int32) if len(entries) < 2**31 else starts
    values, columns = entries["value"].astype(np.float64), entries["column"].copy()
    matrix = sparse.csr_array((values, columns, starts), shape)
    matrix.has_sorted_indices = True
    return matrix


def add_up(matrix: sparse.csr_array) -> np.ndarray | None:
    """Sum each cell's entries in what `as_rows` gave. If any has several, return each's highest."""
    if matrix.has_canonical_format:
        return None
    is_first = np.ones(matrix.nnz + 1, bool)
    np.not_equal(matrix.indices[1:], matrix.indices[:-1], out=is_first[1:-1])
    is_first[matrix.indptr] = True
    highest = np.maximum.reduceat(matrix.data, np.flatnonzero(is_first[:-1]))
    matrix.sum_duplicates()
    return highest


@warm_up
def warm_doubles() -> None:
    _warm(np.float64)


@warm_up
def warm_singles() -> None:
    _warm(np.float32)


def _warm(dtype: Any) -> None:
    zero = np.zeros(1, np.int32)
    sorted_by(entries_of(zero, zero, zero, dtype), zero, 1)


@kernel(allocates=False)
def _sort_by(
    entries: np.ndarray, keys: np.ndarray, starts: np.ndarray, ordered: np.ndarray
) -> None:
    """`starts` begins as zeros, two more than there are keys. All but the last end as starts."""
    for key in keys:
        starts[np.uint64(key + 2)] += 1
    for at in range(2, len(starts)):
        starts[at] += starts[at - 1]
    for at in range(len(keys)):
        slot = np.uint64(keys[at] + 1)
        ordered[np.uint64(starts[slot])] = entries[at]
        starts[slot] += 1
