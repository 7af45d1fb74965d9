"""String measures that fill a table of all pairs of positions, a row at a time."""

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks.linkage.kernels.strings import Texts

_MATCH, _MISMATCH, _GAP_OPEN, _GAP_EXTEND = 5, -5, -5, -1
_SHORTEST_SUBSTRING = 2
_FAR = 1 << 40


@kernel
def damerau_levenshtein(texts: Texts, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the unrestricted distances of pairs of string numbers.

    A swap with edits between its two symbols pays only if they are adjacent in one of the strings
    (Zhao and Sahni, 2019), so three rows and one saved cell for each column are enough.
    """
    symbols, starts, alphabet, longest = texts
    rows, before_match = np.empty((3, longest + 1), np.int64), np.empty(longest + 1, np.int64)
    last_row = np.zeros(alphabet, np.int64)
    distances = np.empty(len(left))
    for pair in range(len(left)):
        a, b = starts[left[pair]] - 1, starts[right[pair]] - 1  # Positions count from 1.
        m, n = starts[left[pair] + 1] - 1 - a, starts[right[pair] + 1] - 1 - b
        for j in range(n + 1):
            rows[0, j], rows[2, j], before_match[j] = j, _FAR, _FAR
        for i in range(1, m + 1):
            here, above, two_above = i % 3, (i + 2) % 3, (i + 1) % 3
            rows[here, 0], last_column = i, 0
            for j in range(1, n + 1):
                same = symbols[a + i] == symbols[b + j]
                best = min(rows[above, j - 1] - same, rows[above, j], rows[here, j - 1]) + 1
                row = last_row[symbols[b + j]]
                if same:
                    last_column = j
                    before_match[j] = rows[above, j - 2] if j > 1 else _FAR
                elif row and last_column and last_column == j - 1:
                    best = min(best, before_match[j] + i - row)
                elif row and last_column and row == i - 1:
                    best = min(best, rows[two_above, last_column - 1] + j - last_column)
                rows[here, j] = best
            last_row[symbols[a + i]] = i
        for i in range(1, m + 1):
            last_row[symbols[a + i]] = 0
        distances[pair] = rows[m % 3, n]
    return distances


@kernel
def smith_waterman(texts: Texts, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Score the best local alignment of each pair, over that of a full match of the mean length."""
    symbols, starts, _, longest = texts
    # A gap is cheap to extend only from a cell whose best alignment ends in one.
    above, from_above = np.empty(longest, np.int64), np.empty(longest, np.int64)
    scores = np.empty(len(left))
    for pair in range(len(left)):
        a, b = starts[left[pair]], starts[right[pair]]
        m, n = starts[left[pair] + 1] - a, starts[right[pair] + 1] - b
        for j in range(n):
            above[j], from_above[j] = 0, _GAP_OPEN
        best = 0
        for i in range(m):
            diagonal, from_left = 0, _GAP_OPEN
            for j in range(n):
                step = _MATCH if symbols[a + i] == symbols[b + j] else _MISMATCH
                cell = max(diagonal + step, from_above[j], from_left, 0)
                diagonal, above[j] = above[j], cell
                from_above[j] = cell + (_GAP_EXTEND if 0 < cell == from_above[j] else _GAP_OPEN)
                from_left = cell + (_GAP_EXTEND if 0 < cell == from_left else _GAP_OPEN)
                best = max(best, cell)
        scores[pair] = 2 * best / ((m + n) * _MATCH)
    return scores


@kernel
def common_substrings(texts: Texts, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Score the share of each pair that lies in common substrings, averaged over both orders."""
    symbols, starts, _, longest = texts
    work = np.empty((3, longest + 1), np.int64)
    scores = np.empty(len(left))
    for pair in range(len(left)):
        a, b = starts[left[pair]], starts[right[pair]]
        m, n = starts[left[pair] + 1] - a, starts[right[pair] + 1] - b
        removed = _remove_common(symbols, a, m, b, n, work)
        scores[pair] = (removed + _remove_common(symbols, b, n, a, m, work)) / (m + n)
    return scores


@kernel(allocates=False)
def _remove_common(symbols: np.ndarray, a: int, m: int, b: int, n: int, work: np.ndarray) -> int:
    """Cut out the first longest common substring until none is left, and count what was cut."""
    first, second, runs = work[0], work[1], work[2]
    for i in range(m):
        first[i] = symbols[a + i]
    for j in range(n):
        second[j] = symbols[b + j]
    removed = 0
    while True:
        size = first_end = second_end = 0
        for j in range(n):
            runs[j] = 0
        for i in range(m):
            diagonal = 0
            for j in range(n):
                run = diagonal + 1 if first[i] == second[j] else 0
                diagonal, runs[j] = runs[j], run
                if run > size:
                    size, first_end, second_end = run, i + 1, j + 1
        if size < _SHORTEST_SUBSTRING:
            return removed
        for i in range(first_end, m):
            first[i - size] = first[i]
        for j in range(second_end, n):
            second[j - size] = second[j]
        m, n, removed = m - size, n - size, removed + size
