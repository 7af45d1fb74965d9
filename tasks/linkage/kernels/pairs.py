"""Making candidate pairs, grading them, and counting their patterns of agreement."""

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks._jit.intrinsics import popcount, prefetch

#: Grades are 0 for missing, then 1 for the lowest level, and one more for each cut reached.
#: Equal values follow the last cut, with one grade for each halving of the value's frequency.
#: A pair is unsettled while its values are known to differ, but have not been scored.
MISSING, DIFFERENT, UNSETTLED = 0, 1, 255
GRADES = 256

#: A value's sketch is two words. The first is a signature of its symbols. The second has a byte
#: each for its length, its first symbol and the grade of agreeing on it, and in its upper half the
#: value's number, which is -1 if it is missing.
LONGEST_SKETCHED = 63

_AHEAD = 12
_MIXER = np.uint64(0x9E3779B97F4A7C15)
# An unsigned index spares Numba's test for a negative one.
_at = np.uint64


@kernel
def make_pairs(
    anchors: np.ndarray,
    firsts: np.ndarray,
    counts: np.ndarray,
    partners: np.ndarray,
    left_keys: np.ndarray,
    right_keys: np.ndarray,
    reaches: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Pair each anchor with its run of partners, except where an earlier rule pairs the two.

    Earlier rule `r` does if their keys are present and within `reaches[r]` of each other.
    """
    most = 0
    for count in counts:
        most += count
    left, right = np.empty(most, np.uint32), np.empty(most, np.uint32)
    made = 0
    for at in range(len(anchors)):
        anchor = _at(anchors[at])
        # Most blocks are small, and their rows far apart.
        if at + _AHEAD < len(anchors) and counts[at + _AHEAD]:
            prefetch(left_keys, anchors[at + _AHEAD] * left_keys.shape[1])
            prefetch(right_keys, partners[firsts[at + _AHEAD]] * right_keys.shape[1])
        for position in range(firsts[at], firsts[at] + counts[at]):
            partner = _at(partners[_at(position)])
            is_new = True
            for rule in range(len(reaches)):
                ours, theirs = left_keys[anchor, rule], right_keys[partner, rule]
                is_new &= ((ours | theirs) < 0) | (abs(ours - theirs) > reaches[rule])
            left[_at(made)], right[_at(made)] = anchor, partner
            made += is_new
    return left[:made], right[:made]


@kernel
def present_values(
    left_codes: np.ndarray, right_codes: np.ndarray, left: np.ndarray, right: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return which pairs of rows have both values, and the numbers of those values."""
    at = np.empty(len(left), np.int64)
    ours, theirs = np.empty(len(left), np.int32), np.empty(len(left), np.int32)
    count = 0
    for pair in range(len(left)):
        i, j = left_codes[left[pair]], right_codes[right[pair]]
        at[_at(count)], ours[_at(count)], theirs[_at(count)] = pair, i, j
        count += (i | j) >= 0
    return at[:count], ours[:count], theirs[:count]


@kernel
def screen(
    ours: np.ndarray, theirs: np.ndarray, needed: np.ndarray, left: np.ndarray, right: np.ndarray
) -> np.ndarray:
    """Grade the pairs of rows whose sketches decide it, without a branch or a look at a string.

    `ours` and `theirs` are (rows, fields, 2) sketches, so a row's fields arrive together.
    `needed[field, same first symbol, length, length]`, flat, is how many symbols two values must
    share to reach a cut.
    """
    fields = ours.shape[1]
    grades = np.empty((fields, len(left)), np.uint8)
    for pair in range(len(left)):
        if pair + _AHEAD < len(left):
            for word in range(0, 2 * fields + 7, 8):
                prefetch(ours, left[pair + _AHEAD] * 2 * fields + word)
                prefetch(theirs, right[pair + _AHEAD] * 2 * fields + word)
        i, j = left[pair], right[pair]
        for field in range(fields):
            a, b = ours[i, field, 0], theirs[j, field, 0]
            x, y = ours[i, field, 1], theirs[j, field, 1]
            m, n = x & 63, y & 63
            # Each bit that only one signature has stands for a symbol with no partner.
            common = min(m - popcount(a & ~b), n - popcount(b & ~a))
            same_first = np.int64((x ^ y) & 0xFF00 == 0)
            least = needed[_at(field << 13 | same_first << 12 | m << 6 | n)]
            # These are masks of all ones or all zeros, which the compiler cannot make branches of.
            unequal = (least - 1 - common) >> 63 & UNSETTLED | DIFFERENT
            is_equal, is_missing = (((x ^ y) >> 32) - 1) >> 63, (x | y) >> 63
            grades[field, pair] = (unequal ^ (unequal ^ x >> 16) & is_equal) & ~is_missing
    return grades


@kernel
def add_weights(grades: np.ndarray, weights: np.ndarray, start: float) -> np.ndarray:
    """Add up `weights[field, grade]` for each column of (fields, pairs) grades."""
    totals = np.empty(grades.shape[1])
    for pair in range(len(totals)):
        totals[pair] = start
    for field in range(len(grades)):
        for pair in range(len(totals)):
            totals[pair] += weights[field, grades[field, pair]]
    return totals


@kernel
def count_patterns(grades: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return where each distinct column of `grades` first stands, and the sum of its counts."""
    fields, pairs = grades.shape
    hashes = np.zeros(pairs, np.uint64)
    for field in range(fields):
        for pair in range(pairs):
            hashes[pair] = (hashes[pair] + grades[field, pair]) * _MIXER
    bits = 1
    while 1 << bits < 2 * pairs:
        bits += 1
    slots = np.zeros(1 << bits, np.int32)  # A pattern's number, counting from 1.
    firsts, totals = np.empty(pairs, np.int64), np.empty(pairs, np.int64)
    found = 0
    for pair in range(pairs):
        slot = np.int64(hashes[pair] >> np.uint64(64 - bits))
        while slots[slot]:
            first = firsts[slots[slot] - 1]
            field = 0
            while field < fields and grades[field, first] == grades[field, pair]:
                field += 1
            if field == fields:
                break
            slot = (slot + 1) & (len(slots) - 1)
        if not slots[slot]:
            firsts[found], totals[found] = pair, 0
            found += 1
            slots[slot] = found
        totals[slots[slot] - 1] += counts[pair]
    return firsts[:found], totals[:found]


@kernel
def expect(
    patterns: np.ndarray, counts: np.ndarray, ratios: np.ndarray, prior_odds: float, sure: float
) -> tuple[np.ndarray, float]:
    """Return the expected matches with each field's grades, and the expected matches in all.

    `patterns` is (patterns, fields), and `ratios` is m / u. In a field's counts, a pair fades out
    as the odds from the other fields fall below `sure`.
    """
    fields = patterns.shape[1]
    seen, matches = np.zeros(ratios.shape), 0.0
    for pattern in range(len(counts)):
        odds = prior_odds
        for field in range(fields):
            odds *= ratios[field, patterns[pattern, field]]
        expected = counts[pattern] / (1 + 1 / odds)
        matches += expected
        if expected > 1e-6:
            for field in range(fields):
                level = patterns[pattern, field]
                seen[field, level] += expected / (1 + sure * ratios[field, level] / odds)
    return seen, matches
