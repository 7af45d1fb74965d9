"""Jaro, Jaro-Winkler and Levenshtein similarity of strings of any length and alphabet.

Strings are runs of small integers, so the positions of a symbol are one look-up in `masks`.
Every kernel leaves that table as it found it, all zero.
"""

from typing import NamedTuple

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks._jit.intrinsics import popcount, trailing_zeros

METHODS = ("jaro", "jaro_winkler", "levenshtein")
_JARO_WINKLER, _LEVENSHTEIN = 1, 2

_WORD = 64
_ZERO, _ONE = np.uint64(0), np.uint64(1)
_ROUNDING_SLACK = 1e-9


class Texts(NamedTuple):
    """Distinct strings. String `k` is `symbols[starts[k]:starts[k + 1]]`."""

    symbols: np.ndarray
    starts: np.ndarray
    #: Lengths in code points, which divide an edit distance.
    widths: np.ndarray
    #: For each string, its (symbol, nth occurrence) pairs hashed into 64 bits.
    signatures: np.ndarray
    alphabet: int
    longest: int


@kernel
def sign(symbols: np.ndarray, starts: np.ndarray, alphabet: int) -> np.ndarray:
    """Return the signatures of `Texts`."""
    signatures = np.empty(len(starts) - 1, np.uint64)
    seen = np.zeros(alphabet, np.int64)
    for text in range(len(signatures)):
        signature = _ZERO
        for at in range(starts[text], starts[text + 1]):
            symbol = symbols[at]
            signature |= _ONE << np.uint64((symbol + 37 * seen[symbol]) % _WORD)
            seen[symbol] += 1
        for at in range(starts[text], starts[text + 1]):
            seen[symbols[at]] = 0
        signatures[text] = signature
    return signatures


@kernel
def similarities(
    texts: Texts, left: np.ndarray, right: np.ndarray, method: int, floor: float
) -> np.ndarray:
    """Score pairs of string numbers, with NaN where one is negative.

    A pair that provably scores under `floor` gets 0, without its strings being read.
    """
    symbols, starts, widths, signatures, alphabet, longest = texts
    masks = np.zeros(alphabet, np.uint64)
    scratch = np.empty(3 * longest, np.int64)
    scores = np.empty(len(left))
    for pair in range(len(left)):
        i, j = left[pair], right[pair]
        if i < 0 or j < 0:
            scores[pair] = np.nan
            continue
        if i == j:
            scores[pair] = 1.0
            continue
        a, b = starts[i], starts[j]
        m, n = starts[i + 1] - a, starts[j + 1] - b
        if floor > 0:
            # Each bit that only one signature has stands for a symbol with no partner.
            common = min(
                m - popcount(signatures[i] & ~signatures[j]),
                n - popcount(signatures[j] & ~signatures[i]),
            )
            if method == _LEVENSHTEIN:
                best = 1 - (max(m, n) - common) / max(widths[i], widths[j])
            else:
                best = (common / m + common / n + 1) / 3
                if method == _JARO_WINKLER and symbols[a] == symbols[b]:
                    best += 0.4 * (1 - best)
            if best < floor - _ROUNDING_SLACK:
                scores[pair] = 0.0
                continue
        if method == _LEVENSHTEIN:
            distance = _edit_distance(symbols, a, m, b, n, masks, scratch)
            scores[pair] = 1 - distance / max(widths[i], widths[j])
            continue
        if max(m, n) <= _WORD:
            matched, misplaced = _match_short(symbols, a, m, b, n, masks)
        else:
            matched, misplaced = _match_long(symbols, a, m, b, n, masks, scratch)
        score = 0.0
        if matched:
            score = (matched / m + matched / n + (matched - misplaced // 2) / matched) / 3
        if method == _JARO_WINKLER and score > 0.7:
            prefix = 0
            while prefix < min(4, m, n) and symbols[a + prefix] == symbols[b + prefix]:
                prefix += 1
            score += prefix * 0.1 * (1 - score)
        scores[pair] = score
    return scores


@kernel
def _edit_distance(
    symbols: np.ndarray, a: int, m: int, b: int, n: int, masks: np.ndarray, carries: np.ndarray
) -> int:
    """Myers's bit-vector algorithm, in bands of 64 rows that pass on their last row's steps."""
    for column in range(n):
        carries[column] = 1  # Bit 0: the distance rose along this row. Bit 1: it fell.
    for band in range(0, m, _WORD):
        height = min(_WORD, m - band)
        for row in range(height):
            masks[symbols[a + band + row]] |= _ONE << np.uint64(row)
        last = np.uint64(height - 1)
        up, down = ~_ZERO, _ZERO
        for column in range(n):
            rose, fell = np.uint64(carries[column] & 1), np.uint64(carries[column] >> 1)
            equal = masks[symbols[b + column]] | fell
            diagonal = (((equal & up) + up) ^ up) | equal | down
            rises, falls = down | ~(diagonal | up), diagonal & up
            carries[column] = (rises >> last & _ONE) | (falls >> last & _ONE) << _ONE
            rises, falls = rises << _ONE | rose, falls << _ONE | fell
            up, down = falls | ~(diagonal | rises), rises & diagonal
        for row in range(height):
            masks[symbols[a + band + row]] = _ZERO
    distance = m
    for column in range(n):
        distance += (carries[column] & 1) - (carries[column] >> 1)
    return distance


@kernel
def _match_short(
    symbols: np.ndarray, a: int, m: int, b: int, n: int, masks: np.ndarray
) -> tuple[int, int]:
    """Count Jaro's matched symbols, and those out of order, for strings that fit in a word."""
    reach = max(max(m, n) // 2 - 1, 0)
    for at in range(m):
        masks[symbols[a + at]] |= _ONE << np.uint64(at)
    window = (_ONE << np.uint64(reach + 1)) - _ONE
    taken_a, taken_b = _ZERO, _ZERO
    for at in range(n):
        free = masks[symbols[b + at]] & window & ~taken_a
        taken_a |= free & (_ZERO - free)
        taken_b |= np.uint64(free != _ZERO) << np.uint64(at)
        window = window << _ONE | np.uint64(at < reach)
    for at in range(m):
        masks[symbols[a + at]] = _ZERO
    matched, misplaced = popcount(taken_a), 0
    while taken_a:
        misplaced += symbols[a + trailing_zeros(taken_a)] != symbols[b + trailing_zeros(taken_b)]
        taken_a &= taken_a - _ONE
        taken_b &= taken_b - _ONE
    return matched, misplaced


@kernel
def _match_long(
    symbols: np.ndarray, a: int, m: int, b: int, n: int, heads: np.ndarray, scratch: np.ndarray
) -> tuple[int, int]:
    """Do the same for any length, in linear time, with a queue of positions for each symbol.

    Positions count from 1, so that 0 ends a queue. `scratch` holds each position's successor,
    then whether it is taken, then the matched symbols of `b` in order.
    """
    reach = max(max(m, n) // 2 - 1, 0)
    for at in range(m - 1, -1, -1):
        scratch[at], scratch[m + at] = heads[symbols[a + at]], 0
        heads[symbols[a + at]] = at + 1
    matched = 0
    for at in range(n):
        symbol = symbols[b + at]
        head = np.int64(heads[symbol])
        while head and head - 1 < at - reach:
            head = scratch[head - 1]
        if head and head - 1 <= at + reach:
            scratch[m + head - 1], scratch[2 * m + matched] = 1, symbol
            matched += 1
            head = scratch[head - 1]
        heads[symbol] = head
    misplaced, rank = 0, 0
    for at in range(m):
        heads[symbols[a + at]] = _ZERO
        if scratch[m + at]:
            misplaced += symbols[a + at] != scratch[2 * m + rank]
            rank += 1
    return matched, misplaced
