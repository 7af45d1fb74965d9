"""Which items meet in an ABX task, and the cutting of that work into blocks.

A *category* is the items that share `by`, `across` and `on`. A *side* is the categories that share
`by` and `across`, so it holds both A and B. A *probe* is a category of A with a category of X, and
has a cell for each other category of A's side. A *query* is one X of a probe: it needs the distance
from X to every item of the side.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from shoal._errors import InputError
from shoal.tasks.distances._dtw.blocks import MOST_PAIRS, budget_for
from shoal.tasks.distances._dtw.metrics import Method

# A block loads and packs a whole side, which fewer queries than this would not repay.
_LEAST_QUERIES = 32
_CANDIDATES_AT_ONCE = 1 << 20
#: The driver lists the cells and the choices of X, looks at the candidates for probes, and holds a
#: block for every million pairs. Points, two for a triplet, are counted in 64 bits.
_LIMITS = {
    "cells": 5 * 10**8,
    "choices of X": 5 * 10**8,
    "pairs of categories to choose from": 5 * 10**9,
    "pairs of items": 10**12,
    "triplets": 10**18,
}


@dataclass(frozen=True)
class Categories:
    #: The items, category by category, and where each category begins among them.
    items: np.ndarray
    bounds: np.ndarray
    #: For each category, the first category of its side and the one after the last.
    side_begins: np.ndarray
    side_ends: np.ndarray

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.bounds)

    @property
    def examples(self) -> np.ndarray:
        """An item of each category."""
        return self.items[self.bounds[:-1]]


class Queries(NamedTuple):
    """A block of queries."""

    x: np.ndarray
    #: Each one's category of A.
    categories: np.ndarray
    #: Where its tallies begin, of which it has one for each category of the side.
    places: np.ndarray
    cost: float

    def __repr__(self) -> str:
        return f"{len(self.x):,} choices of X"


def find_categories(
    on: np.ndarray, by: np.ndarray, across: np.ndarray, most: int | None, rng: np.random.Generator
) -> Categories:
    """Group items by their labels' codes, keeping `most` of each category at random.

    `by` and `across` have a column for each label.
    """
    labels = np.column_stack([by, across, on])
    items = np.lexsort(labels.T[::-1])
    if most is not None:
        items = items[_drawn(_run_bounds(labels[items]), most, rng)]
    bounds = _run_bounds(labels[items])
    sides = _run_bounds(labels[items[bounds[:-1]], :-1])
    counts = np.diff(sides)
    return Categories(items, bounds, np.repeat(sides[:-1], counts), np.repeat(sides[1:], counts))


def find_probes(
    categories: Categories,
    on: np.ndarray,
    by: np.ndarray,
    across: np.ndarray,
    most: int | None,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the probes' categories of A and of X, side by side, with `most` of X for each A."""
    rivals = categories.side_ends - categories.side_begins - 1
    if not across.shape[1]:
        a = np.flatnonzero((rivals > 0) & (categories.sizes > 1))
        _check_size("cells", rivals[a].sum())
        return a, a
    examples = categories.examples
    labels, columns = np.column_stack([by, on])[examples], across[examples].T
    order = np.lexsort(labels.T[::-1])
    bounds = _run_bounds(labels[order])
    sizes = np.diff(bounds)
    firsts, counts = np.repeat(bounds[:-1], sizes), np.repeat(sizes, sizes) * (rivals[order] > 0)
    partners = np.minimum(counts - 1, min(most or len(order), len(order)))
    _check_size("cells", partners @ rivals[order].astype(float))
    _check_size("pairs of categories to choose from", counts.sum())
    found = []
    # A slab at a time, since the candidates grow as a square, and those that are drawn do not.
    slabs = _run_bounds((counts.cumsum() // _CANDIDATES_AT_ONCE)[:, None])
    for slab in map(slice, slabs[:-1], slabs[1:]):
        a, x = np.repeat(order[slab], counts[slab]), order[runs(firsts[slab], counts[slab])]
        differs = np.logical_and.reduce([column[a] != column[x] for column in columns])
        a, x = a[differs], x[differs]
        kept = slice(None) if most is None else _drawn(_run_bounds(a[:, None]), most, rng)
        found.append((a[kept], x[kept]))
    a, x = (np.concatenate([np.empty(0, int), *(both[n] for both in found)]) for n in (0, 1))
    order = np.lexsort((x, categories.side_begins[a]))
    return a[order], x[order]


def count_pairs(categories: Categories, a: np.ndarray, x: np.ndarray) -> int:
    """Return the number of distances that these probes need, or refuse a task that is too large."""
    sizes, bounds = categories.sizes.astype(float), categories.bounds
    sides = bounds[categories.side_ends[a]] - bounds[categories.side_begins[a]]
    pairs = (sides - (a == x)) @ sizes[x]
    _check_size("choices of X", sizes[x].sum())
    _check_size("pairs of items", pairs)
    _check_size("triplets", (sizes[a] * (sides - sizes[a])) @ sizes[x])
    return int(pairs)


def _check_size(things: str, count: float) -> None:
    if count > _LIMITS[things]:
        raise InputError(
            f"The task has up to {count:,.0f} {things}, and the limit is {_LIMITS[things]:,}. "
            "Check that on and across name labels that many items share. Then narrow it with by "
            "(--by), max_size (--max-size) or max_x_across (--max-x-across)."
        )


def cut_queries(
    categories: Categories, a: np.ndarray, x: np.ndarray, lengths: np.ndarray, method: Method
) -> list[Queries]:
    """Cut the queries into blocks of like cost. Large sides are split, and small ones joined."""
    widths = (categories.side_ends - categories.side_begins)[a]
    counts = categories.sizes[x]
    items = categories.items[runs(categories.bounds[x], counts)]
    own, places = np.repeat(a, counts), np.repeat(np.cumsum(widths) - widths, counts)
    begins = categories.bounds[categories.side_begins[own]]
    ends = categories.bounds[categories.side_ends[own]]
    frames = np.concatenate([[0], lengths[categories.items].cumsum()])
    pairs = ends - begins
    costs = pairs * method.seconds((frames[ends] - frames[begins]) / pairs, lengths[items])
    shares = np.maximum(costs / budget_for(costs.sum()), pairs / MOST_PAIRS)
    shares = np.minimum(shares, 1 / _LEAST_QUERIES if method.in_lanes else 1)
    bounds = _run_bounds((np.cumsum(shares) - shares / 2).astype(np.int64)[:, None])
    return [
        Queries(items[begin:end], own[begin:end], places[begin:end], float(costs[begin:end].sum()))
        for begin, end in pairwise(bounds.tolist())
    ]


def runs(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return `range(start, start + count)` for each of them, end to end."""
    return np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)


def _run_bounds(rows: np.ndarray) -> np.ndarray:
    """Return where each run of equal rows begins, and then the number of rows."""
    begins = np.ones(len(rows) + 1, bool)
    begins[1:-1] = (rows[1:] != rows[:-1]).any(axis=1)
    return np.flatnonzero(begins)


def _drawn(bounds: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """Return the positions, in order, of up to `most` members of each run."""
    begins = np.repeat(bounds[:-1], np.diff(bounds))
    shuffled = np.lexsort((rng.random(len(begins)), begins))
    return np.sort(shuffled[np.arange(len(begins)) - begins < most])
