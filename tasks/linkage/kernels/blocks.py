"""Grouping rows by key. Each kernel is one pass where NumPy would make several."""

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks._jit.intrinsics import prefetch

_AHEAD = 16
_at = np.uint64


@kernel(allocates=False)
def join_key(joint: np.ndarray, codes: np.ndarray, span: int) -> None:
    """Append codes below `span` to each joint key. A key with a missing part is -1."""
    for row in range(len(joint)):
        joint[row] = joint[row] * span + codes[row] if (joint[row] | codes[row]) >= 0 else -1


@kernel
def blocks_with_pairs(
    codes: np.ndarray, span: int, left_rows: int, single: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Number the codes that pair some rows, in order, and give other rows -1.

    Returns each row's block, each block's rows and pairs, and the rows that have a code.
    """
    # Place 0 is for missing codes. With two tables, the second half counts the right one's rows.
    counts = np.zeros((span + 1) * (1 if single else 2), np.int32)
    for row in range(len(codes)):
        counts[_at(codes[row] + 1 + (span + 1) * (row >= left_rows))] += 1
    most = min(span, len(codes) // 2) + 1
    sizes, pairs = np.empty(most, np.int64), np.empty(most, np.int64)
    blocks = keyed = 0
    for code in range(1, span + 1):
        ours, theirs = np.int64(counts[code]), 0 if single else np.int64(counts[span + 1 + code])
        sizes[blocks] = ours + theirs
        pairs[blocks] = ours * (ours - 1) // 2 if single else ours * theirs
        counts[code] = blocks if pairs[blocks] else -1
        keyed += sizes[blocks]
        blocks += pairs[blocks] > 0
    counts[0] = -1
    numbers = np.empty(len(codes), np.int32)
    for row in range(len(codes)):
        numbers[row] = counts[_at(codes[row] + 1)]
    return numbers, sizes[:blocks], pairs[:blocks], keyed


@kernel(allocates=False)
def look_up(sketches: np.ndarray, codes: np.ndarray, table: np.ndarray, field: int) -> None:
    """Write each row's sketch to `table[row, field]`. Code -1 takes the last."""
    for row in range(len(codes)):
        if row + _AHEAD < len(codes):
            prefetch(sketches, 2 * codes[row + _AHEAD])
        table[row, field, 0] = sketches[codes[row], 0]
        table[row, field, 1] = sketches[codes[row], 1]
