"""Jaro and Jaro-Winkler for short strings of bytes, 32 pairs at a time.

One pair alone spends most of its time on branches that cannot be predicted. Here there are none.
"""

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks.linkage.kernels.simd import (
    DEPTH,
    PAIRS,
    below,
    both,
    either,
    equal,
    every,
    lay_across,
    row,
    set_row,
    tally,
    without,
)
from shoal.tasks.linkage.kernels.strings import Texts, locate

# Rows of the scratch array. These have one for each place in a string: the symbols of both, whether
# the first's is still free, and the second's rank among the matched ones, counted from 1.
_A, _B, _FREE, _RANK_B = range(0, 4 * DEPTH, DEPTH)
_M, _N, _REACH, _MATCHED, _MISPLACED, _PREFIX, _ROWS = range(4 * DEPTH, 4 * DEPTH + 7)


@kernel
def short_jaro(
    texts: Texts, left: np.ndarray, right: np.ndarray, winkler: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Score pairs of string numbers. Return the scores, and the pairs that were too long."""
    symbols, starts, _, _ = texts
    scores, too_long = np.empty(len(left)), np.empty(len(left), np.int64)
    rows, ready = np.zeros((_ROWS, PAIRS), np.uint8), np.empty(PAIRS)
    ours, theirs = np.zeros(PAIRS, np.int64), np.zeros(PAIRS, np.int64)
    pairs, bonus = np.empty(PAIRS, np.uint64), 0.1 if winkler else 0.0
    pair = n_long = 0
    while pair < len(left):
        lanes, longest = np.uint64(0), 0
        while pair < len(left) and lanes < PAIRS:
            a, m, b, n = locate(symbols, starts, left, right, pair)
            if max(m, n) <= DEPTH and max(a, b) + DEPTH <= len(symbols):
                ours[lanes], theirs[lanes], pairs[lanes] = a, b, pair
                rows[_M, lanes], rows[_N, lanes] = m, n
                rows[_REACH, lanes] = max(max(m, n) // 2 - 1, 0)
                lanes, longest = lanes + np.uint64(1), max(longest, m, n)
            else:
                too_long[n_long] = pair
                n_long += 1
            pair += 1
        if lanes:
            lay_across(symbols, ours, rows, _A)
            lay_across(symbols, theirs, rows, _B)
            _count(rows, longest)
            _score(rows, bonus, ready)
            for lane in range(lanes):
                scores[pairs[lane]] = ready[lane]
    return scores, too_long[:n_long]


@kernel(allocates=False)
def _count(rows: np.ndarray, longest: int) -> None:
    """Fill in the matched symbols, those out of order, and the common prefix."""
    m, n, reach, widest = row(rows, _M), row(rows, _N), row(rows, _REACH), max(longest // 2 - 1, 0)
    for i in range(longest):
        set_row(rows, _FREE + i, below(every(i), m))
    matched = every(0)
    for j in range(longest):
        symbol = row(rows, _B + j)
        seeking = present = below(every(j), n)
        for i in range(max(j - widest, 0), min(j + widest + 1, longest)):
            free = row(rows, _FREE + i)
            alike = without(equal(row(rows, _A + i), symbol), below(reach, every(abs(i - j))))
            taken = both(both(alike, free), seeking)
            set_row(rows, _FREE + i, without(free, taken))
            seeking = without(seeking, taken)
        found = without(present, seeking)
        matched = tally(matched, found)
        set_row(rows, _RANK_B + j, both(matched, found))
    # Symbols of equal rank lie within reach of each other, as the matched ones do.
    rank = misplaced = every(0)
    for i in range(longest):
        found, symbol = without(below(every(i), m), row(rows, _FREE + i)), row(rows, _A + i)
        rank = tally(rank, found)
        agrees = every(0)
        for j in range(max(i - widest, 0), min(i + widest + 1, longest)):
            alike = equal(row(rows, _B + j), symbol)
            agrees = either(agrees, both(alike, equal(row(rows, _RANK_B + j), rank)))
        misplaced = tally(misplaced, without(found, agrees))
    prefix, common = every(0), every(255)
    for i in range(4):
        common = both(common, equal(row(rows, _A + i), row(rows, _B + i)))
        prefix = tally(prefix, both(common, both(below(every(i), m), below(every(i), n))))
    set_row(rows, _MATCHED, matched)
    set_row(rows, _MISPLACED, misplaced)
    set_row(rows, _PREFIX, prefix)


@kernel(allocates=False)
def _score(rows: np.ndarray, bonus: float, scores: np.ndarray) -> None:
    for lane in range(len(scores)):
        matched, swaps = float(rows[_MATCHED, lane]), float(rows[_MISPLACED, lane] >> 1)
        shares = matched / rows[_M, lane] + matched / rows[_N, lane]
        score = (shares + (matched - swaps) / matched) / 3 if matched else 0.0
        scores[lane] = score + rows[_PREFIX, lane] * bonus * (1 - score) if score > 0.7 else score
