"""Jaro, Jaro-Winkler and Levenshtein for strings of any length and alphabet.

A symbol's positions in a short string are one vector comparison. For a long string they are a
look-up in `masks`, a table that every kernel leaves as it found it, all zero.
"""

from typing import NamedTuple

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks._jit.intrinsics import popcount, prefetch, trailing_zeros
from shoal.tasks.linkage.kernels.simd import SPAN, places_of

_WORD = 64
_ZERO, _ONE = np.uint64(0), np.uint64(1)
_SPACE = 32
# An unsigned index spares Numba's test for a negative one.
_at = np.uint64
# In a large table nearly every string is a cache miss, so each is fetched this many pairs ahead.
_AHEAD = 8


class Texts(NamedTuple):
    """Distinct strings. String `k` is `symbols[starts[k]:starts[k + 1]]`."""

    symbols: np.ndarray
    starts: np.ndarray
    alphabet: int
    longest: int


@kernel
def squeeze(data: np.ndarray, starts: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, ...]:
    """Replace each byte by `table`, and leave one space between words and none at the ends."""
    kept, kept_starts = np.empty(len(data) + 1, np.uint8), np.zeros(len(starts), np.int64)
    size = 0
    for text in range(len(starts) - 1):
        after_space = True
        for at in range(starts[text], starts[text + 1]):
            byte = table[data[at]]
            kept[size] = byte
            size += (byte != _SPACE) | (not after_space)
            after_space = byte == _SPACE
        size -= after_space & (size > kept_starts[text])
        kept_starts[text + 1] = size
    return kept[:size], kept_starts


@kernel
def sign(texts: Texts) -> np.ndarray:
    """Return each string's (symbol, nth occurrence) pairs, hashed into 64 bits."""
    symbols, starts, alphabet, _ = texts
    signatures = np.empty(len(starts) - 1, np.uint64)
    seen = np.zeros(alphabet, np.int64)
    for text in range(len(signatures)):
        signature = _ZERO
        for at in range(starts[text], starts[text + 1]):
            symbol = symbols[at]
            signature |= _ONE << np.uint64((symbol + 37 * seen[symbol]) & (_WORD - 1))
            seen[symbol] += 1
        for at in range(starts[text], starts[text + 1]):
            seen[symbols[at]] = 0
        signatures[text] = signature
    return signatures


@kernel
def jaro(texts: Texts, left: np.ndarray, right: np.ndarray, winkler: bool) -> np.ndarray:
    """Score pairs of string numbers."""
    symbols, starts, alphabet, longest = texts
    masks, scratch = np.zeros(alphabet, np.uint64), np.empty(3 * longest, np.int64)
    scores = np.empty(len(left))
    for pair in range(len(left)):
        a, m, b, n = locate(symbols, starts, left, right, pair)
        if max(m, n) <= SPAN and a + SPAN <= len(symbols):
            matched, misplaced = _match_short(symbols, a, m, b, n)
        else:
            matched, misplaced = _match_long(symbols, a, m, b, n, masks, scratch)
        score = 0.0
        if matched:
            score = (matched / m + matched / n + (matched - misplaced // 2) / matched) / 3
        if winkler and score > 0.7:
            prefix = 0
            while prefix < min(4, m, n) and symbols[a + prefix] == symbols[b + prefix]:
                prefix += 1
            score += prefix * 0.1 * (1 - score)
        scores[pair] = score
    return scores


@kernel
def levenshtein(texts: Texts, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the edit distances of pairs of string numbers."""
    symbols, starts, alphabet, longest = texts
    masks, carries = np.zeros(alphabet, np.uint64), np.empty(longest, np.int64)
    distances = np.empty(len(left))
    for pair in range(len(left)):
        a, m, b, n = locate(symbols, starts, left, right, pair)
        if m <= SPAN and a + SPAN <= len(symbols):
            distances[pair] = _edits_short(symbols, a, m, b, n)
        else:
            distances[pair] = _edits_long(symbols, a, m, b, n, masks, carries)
    return distances


@kernel(allocates=False)
def locate(
    symbols: np.ndarray, starts: np.ndarray, left: np.ndarray, right: np.ndarray, pair: int
) -> tuple[int, int, int, int]:
    """Return the start and the length of both strings of a pair."""
    if pair + 2 * _AHEAD < len(left):
        prefetch(starts, left[pair + 2 * _AHEAD])
        prefetch(starts, right[pair + 2 * _AHEAD])
        prefetch(symbols, starts[np.uint32(left[pair + _AHEAD])])
        prefetch(symbols, starts[np.uint32(right[pair + _AHEAD])])
    i, j = np.uint32(left[pair]), np.uint32(right[pair])
    return starts[i], starts[i + 1] - starts[i], starts[j], starts[j + 1] - starts[j]


@kernel(allocates=False)
def _edits_short(symbols: np.ndarray, a: int, m: int, b: int, n: int) -> int:
    """Myers's bit-vector algorithm. What lies beyond the first string cannot reach its rows."""
    up, down = ~_ZERO, _ZERO
    for column in range(n):
        equal = places_of(symbols, a, symbols[_at(b + column)])
        diagonal = (((equal & up) + up) ^ up) | equal | down
        rises, falls = (down | ~(diagonal | up)) << _ONE | _ONE, (diagonal & up) << _ONE
        up, down = falls | ~(diagonal | rises), rises & diagonal
    rows = (_ONE << np.uint64(m)) - _ONE
    return n + popcount(up & rows) - popcount(down & rows)


@kernel(allocates=False)
def _edits_long(
    symbols: np.ndarray, a: int, m: int, b: int, n: int, masks: np.ndarray, carries: np.ndarray
) -> int:
    """Do the same for any length, in bands of 64 rows that pass on their last row's steps."""
    for column in range(n):
        carries[column] = 1  # Bit 0: the distance rose along this row. Bit 1: it fell.
    for band in range(0, m, _WORD):
        height = min(_WORD, m - band)
        for row in range(height):
            masks[symbols[_at(a + band + row)]] |= _ONE << np.uint64(row)
        last = np.uint64(height - 1)
        up, down = ~_ZERO, _ZERO
        for column in range(n):
            rose, fell = np.uint64(carries[column] & 1), np.uint64(carries[column] >> 1)
            equal = masks[symbols[_at(b + column)]] | fell
            diagonal = (((equal & up) + up) ^ up) | equal | down
            rises, falls = down | ~(diagonal | up), diagonal & up
            carries[column] = (rises >> last & _ONE) | (falls >> last & _ONE) << _ONE
            rises, falls = rises << _ONE | rose, falls << _ONE | fell
            up, down = falls | ~(diagonal | rises), rises & diagonal
        for row in range(height):
            masks[symbols[_at(a + band + row)]] = _ZERO
    distance = m
    for column in range(n):
        distance += (carries[column] & 1) - (carries[column] >> 1)
    return distance


@kernel(allocates=False)
def _match_short(symbols: np.ndarray, a: int, m: int, b: int, n: int) -> tuple[int, int]:
    """Count Jaro's matched symbols, and those out of order."""
    reach = max(max(m, n) // 2 - 1, 0)
    window, rows = (_ONE << np.uint64(reach + 1)) - _ONE, (_ONE << np.uint64(m)) - _ONE
    taken_a, taken_b = _ZERO, _ZERO
    for at in range(n):
        free = places_of(symbols, a, symbols[_at(b + at)]) & window & rows & ~taken_a
        taken_a |= free & (_ZERO - free)
        taken_b |= np.uint64(free != _ZERO) << np.uint64(at)
        window = window << _ONE | np.uint64(at < reach)
    matched, misplaced = popcount(taken_a), 0
    while taken_a:
        misplaced += (
            symbols[_at(a + trailing_zeros(taken_a))] != symbols[_at(b + trailing_zeros(taken_b))]
        )
        taken_a &= taken_a - _ONE
        taken_b &= taken_b - _ONE
    return matched, misplaced


@kernel(allocates=False)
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
