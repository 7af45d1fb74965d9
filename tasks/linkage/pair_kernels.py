"""Making candidate pairs, grading them, and counting their patterns of agreement."""

import numpy as np

from shoal.tasks._jit import kernel

#: Grades are 0 for missing, then 1 for the lowest level, and one more for each cut reached.
#: Equal values follow the last cut, with one grade for each halving of the value's frequency.
MISSING, DIFFERENT = 0, 1

_MIXER = np.uint64(0x9E3779B97F4A7C15)


@kernel
def make_pairs(
    anchors: np.ndarray,
    firsts: np.ndarray,
    counts: np.ndarray,
    partners: np.ndarray,
    left_keys: np.ndarray,
    right_keys: np.ndarray,
    rule: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Pair each anchor with its run of partners, except where an earlier rule pairs the two."""
    most = 0
    for count in counts:
        most += count
    left, right = np.empty(most, np.intp), np.empty(most, np.intp)
    made = 0
    for at in range(len(anchors)):
        anchor = anchors[at]
        for position in range(firsts[at], firsts[at] + counts[at]):
            partner = partners[position]
            is_new = True
            for earlier in range(rule):
                key = left_keys[anchor, earlier]
                is_new &= (key < 0) | (key != right_keys[partner, earlier])
            left[made], right[made] = anchor, partner
            made += is_new
    return left[:made], right[:made]


@kernel
def grade(
    scores: np.ndarray, left: np.ndarray, right: np.ndarray, cuts: np.ndarray, rarity: np.ndarray
) -> np.ndarray:
    """Turn the scores of pairs of value numbers into grades."""
    grades = np.empty(len(scores), np.uint8)
    for pair in range(len(scores)):
        level = DIFFERENT
        for cut in cuts:
            level += scores[pair] >= cut
        if np.isnan(scores[pair]):
            level = MISSING
        elif left[pair] == right[pair]:
            level = DIFFERENT + len(cuts) + 1 + rarity[left[pair]]
        grades[pair] = level
    return grades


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
    slots = np.zeros(1 << bits, np.int64)  # A pattern's number, counting from 1.
    firsts, totals = np.empty(pairs, np.int64), np.zeros(pairs, np.int64)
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
            firsts[found] = pair
            found += 1
            slots[slot] = found
        totals[slots[slot] - 1] += counts[pair]
    return firsts[:found], totals[:found]


@kernel
def match_probabilities(grades: np.ndarray, weights: np.ndarray, prior_weight: float) -> np.ndarray:
    """Add up each column's `weights[field, grade]`, which are log2 odds, into a probability."""
    total = np.full(grades.shape[1], prior_weight)
    for field in range(len(grades)):
        for pair in range(len(total)):
            total[pair] += weights[field, grades[field, pair]]
    for pair in range(len(total)):
        total[pair] = 1 / (1 + np.exp2(-total[pair]))
    return total


@kernel
def expect(
    grades: np.ndarray, counts: np.ndarray, weights: np.ndarray, prior_weight: float, sure: float
) -> tuple[np.ndarray, float]:
    """Return the expected matches with each field's grades, and the expected matches in all.

    In a field's counts, a pair fades out as the odds from the other fields fall below `sure`.
    """
    fields, ratios = len(grades), np.exp2(weights)
    seen, matches = np.zeros(weights.shape), 0.0
    for pattern in range(len(counts)):
        total = prior_weight
        for field in range(fields):
            total += weights[field, grades[field, pattern]]
        against = np.exp2(-total)
        expected = counts[pattern] / (1 + against)
        matches += expected
        for field in range(fields):
            level = grades[field, pattern]
            seen[field, level] += expected / (1 + sure * against * ratios[field, level])
    return seen, matches
