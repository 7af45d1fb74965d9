"""A hash table for long arrays."""

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks._jit.intrinsics import popcount, prefetch
from shoal.tasks.linkage.kernels.simd import load_word

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_AHEAD = 16
_at = np.uint64


@kernel
def hash_texts(data: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Hash each run of bytes into 64 bits."""
    hashes = np.empty(len(starts) - 1, np.uint64)
    for text in range(len(hashes)):
        value = np.uint64(starts[text + 1] - starts[text]) * _MIXER
        for at in range(starts[text], starts[text + 1], 8):
            value = (value ^ _word(data, at, starts[text + 1])) * _MIXER
            value ^= value >> np.uint64(29)
        hashes[text] = value
    return hashes


@kernel(allocates=False)
def number_keys(
    keys: np.ndarray,
    slots: np.ndarray,
    distinct: np.ndarray,
    numbers: np.ndarray,
    firsts: np.ndarray,
) -> int:
    """Fill in each key's number, and where each number first stands. Return how many there are.

    `slots` are zeros, a power of two of them, and come to hold numbers that count from 1.
    """
    last = np.uint64(len(slots) - 1)
    shift = np.uint64(64 - popcount(np.int64(last)))
    count = 0
    for at in range(len(keys)):
        if at + 2 * _AHEAD < len(keys):
            prefetch(slots, keys[at + 2 * _AHEAD] * _MIXER >> shift)
            prefetch(distinct, slots[keys[at + _AHEAD] * _MIXER >> shift])
        slot = keys[at] * _MIXER >> shift
        while slots[slot] and distinct[slots[slot]] != keys[at]:
            slot = (slot + _at(1)) & last
        if not slots[slot]:
            firsts[count] = at
            count += 1
            slots[slot], distinct[count] = count, keys[at]
        numbers[at] = slots[slot] - 1
    return count


@kernel(allocates=False)
def all_equal_their_firsts(
    data: np.ndarray, starts: np.ndarray, numbers: np.ndarray, firsts: np.ndarray
) -> bool:
    """Say whether each run of bytes equals the first that has its number."""
    for text in range(len(numbers)):
        if text + 3 * _AHEAD < len(numbers):
            prefetch(firsts, numbers[text + 3 * _AHEAD])
            prefetch(starts, firsts[numbers[text + 2 * _AHEAD]])
            prefetch(data, starts[firsts[numbers[text + _AHEAD]]])
        first = firsts[numbers[text]]
        a, b, size = starts[text], starts[first], starts[text + 1] - starts[text]
        if size != starts[first + 1] - b:
            return False
        for at in range(0, size, 8):
            if _word(data, a + at, a + size) != _word(data, b + at, b + size):
                return False
    return True


@kernel(allocates=False)
def _word(data: np.ndarray, at: int, end: int) -> np.uint64:
    """Return the bytes from `at` as one number: eight, or as many as come before `end`."""
    size = min(end - at, 8)
    if at + 8 <= len(data):
        return load_word(data, at) << np.uint64(64 - 8 * size)
    word = np.uint64(0)
    for byte in range(size):
        word |= np.uint64(data[at + byte]) << np.uint64(64 - 8 * (size - byte))
    return word
