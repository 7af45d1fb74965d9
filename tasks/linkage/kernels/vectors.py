"""Overlaps of sparse vectors, and the search for the most similar ones."""

from typing import NamedTuple

import numpy as np

from shoal.tasks._jit import kernel

_at = np.uint64


class Vectors(NamedTuple):
    """Sparse rows. Row `k` has `weights` at `terms`, from `starts[k]` to `starts[k + 1]`."""

    starts: np.ndarray
    terms: np.ndarray
    weights: np.ndarray
    width: int


@kernel
def overlaps(vectors: Vectors, left: np.ndarray, right: np.ndarray, least: bool) -> np.ndarray:
    """Sum the products of the weights of pairs of rows, or with `least` the lesser of each two."""
    starts, terms, weights, width = vectors
    spread, totals = np.zeros(width), np.empty(len(left))
    for pair in range(len(left)):
        row, other = left[pair], right[pair]
        if pair == 0 or left[pair - 1] != row:
            for at in range(starts[row], starts[row + 1]):
                spread[terms[_at(at)]] = weights[_at(at)]
        total = 0.0
        for at in range(starts[other], starts[other + 1]):
            ours, theirs = spread[terms[_at(at)]], weights[_at(at)]
            total += min(ours, theirs) if least else ours * theirs
        totals[pair] = total
        if pair + 1 < len(left) and left[pair + 1] != row:
            for at in range(starts[row], starts[row + 1]):
                spread[terms[_at(at)]] = 0.0
    return totals


@kernel
def shared_terms(
    vectors: Vectors, left: np.ndarray, right: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the first term that each pair of rows shares, or -1, and how much they share.

    That is the sum of the squared weights of the shared terms, in the row where it is larger.
    """
    starts, terms, weights, width = vectors
    spread, firsts, shares = np.zeros(width), np.empty(len(left), np.int64), np.empty(len(left))
    for pair in range(len(left)):
        row, other = left[pair], right[pair]
        if pair == 0 or left[pair - 1] != row:
            for at in range(starts[row], starts[row + 1]):
                spread[terms[_at(at)]] = weights[_at(at)]
        first, our_share, their_share = width, 0.0, 0.0
        for at in range(starts[other], starts[other + 1]):
            ours, theirs = spread[terms[_at(at)]], weights[_at(at)]
            first = min(first, int(terms[_at(at)]) if ours else width)
            our_share += ours * ours
            their_share += theirs * theirs * (ours != 0)
        firsts[pair], shares[pair] = first if first < width else -1, max(our_share, their_share)
        if pair + 1 < len(left) and left[pair + 1] != row:
            for at in range(starts[row], starts[row + 1]):
                spread[terms[_at(at)]] = 0.0
    return firsts, shares


@kernel
def shortlist(
    vectors: Vectors, postings: Vectors, queries: np.ndarray, size: int, budget: int
) -> np.ndarray:
    """Return for each query row the `size` columns of `postings` that overlap it most, or -1.

    A row's terms run from the rarest to the commonest, and they are read until `budget` postings
    have been: the common ones cost most and say least.
    """
    starts, terms, weights, _ = vectors
    firsts, holders, held, width = postings
    totals, touched = np.zeros(width), np.empty(min(width, budget) + 1, np.uint32)
    found, best = np.empty((len(queries), size), np.int32), np.empty(size)
    for query in range(len(queries)):
        row, count, remaining = queries[query], 0, budget
        for at in range(starts[row], starts[row + 1]):
            first = firsts[terms[at]]
            read = min(firsts[terms[at] + 1] - first, remaining)
            for posting in range(first, first + read):
                holder = holders[_at(posting)]
                touched[_at(count)] = holder
                count += totals[holder] == 0
                totals[holder] += weights[at] * held[_at(posting)]
            remaining -= read
        for place in range(size):
            found[query, place], best[place] = -1, 0.0
        for holder in touched[:count]:
            total, place = totals[holder], size
            totals[holder] = 0.0
            while place and best[place - 1] < total:
                if place < size:
                    found[query, place], best[place] = found[query, place - 1], best[place - 1]
                place -= 1
            if place < size:
                found[query, place], best[place] = holder, total
    return found
