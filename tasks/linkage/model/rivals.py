"""Pairs that share a record are rivals, as far as the other table is free of duplicates.

A record's first match multiplies the odds of each further one by its table's `repeats`: 0 rules
them out, and 1 changes nothing. Belief propagation gives each pair's odds under that rule. For 0
it is the method of Williams and Lau, "Approximate evaluation of marginal association probabilities
with belief propagation", 2014.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shoal.tasks.linkage.encoding.tables import Size

#: The `repeats` of records that have one match at most.
NEVER = 1e-15
#: Pairs with lower log2 odds take nothing from their rivals.
WEAKEST = -10.0
# Higher log2 odds would outweigh `NEVER`.
_STRONGEST = 36.0
_LARGEST_LOG = 60.0


class Graph(NamedTuple):
    """Pairs, by the numbers of their records among those of all tables."""

    #: (2, pairs).
    ends: np.ndarray
    size: Size

    @classmethod
    def of(cls, left: np.ndarray, right: np.ndarray, size: Size) -> "Graph":
        return cls(np.stack([left, right.astype(np.int64) + sum(size.rows[:-1])]), size)

    @property
    def rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The left and the right rows."""
        return self.ends[0], self.ends[1] - sum(self.size.rows[:-1])

    def taken(self, chosen: np.ndarray) -> "Graph":
        """Return some of the pairs."""
        return Graph(self.ends[:, chosen], self.size)

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Add up the values of each record's pairs."""
        return np.add(*(np.bincount(side, values, self.size.records) for side in self.ends))

    def by_table(self, values: np.ndarray) -> list[np.ndarray]:
        """Part the values of all records by their table."""
        return np.split(values, self.size.rows[:-1])

    def ranks(self, weights: np.ndarray) -> np.ndarray:
        """Return (2, pairs) places among the pairs of each end, from 0 for the highest weight."""
        by_weight = np.argsort(-weights, kind="stable")
        records = self.ends[:, by_weight].T.ravel()
        order = np.argsort(records, kind="stable")
        counts = np.bincount(records)
        places = np.empty(len(records), np.int64)
        places[order] = np.arange(len(records)) - np.repeat(np.cumsum(counts) - counts, counts)
        ranks = np.empty_like(self.ends)
        ranks[:, by_weight] = places.reshape(-1, 2).T
        return ranks


def against_rivals(
    graph: Graph, weights: np.ndarray, repeats: Sequence[float], rounds: int = 24
) -> np.ndarray:
    """Return what its rivals add to each pair's log2 odds, which is never more than 0."""
    is_rival = weights >= WEAKEST
    ends, odds = graph.ends[:, is_rival], np.exp2(np.minimum(weights[is_rival], _STRONGEST))
    repeats, records = (repeats[0], repeats[-1]), graph.size.records
    # For each end: the log of what this pair claims of it, and how free the others leave it.
    claims, free = np.zeros(ends.shape), np.ones(ends.shape)
    totals = np.zeros((2, records))
    for _ in range(rounds):
        for side in (0, 1):
            claims[side] = np.log1p(repeats[side] * odds * free[1 - side])
            totals[side] = np.bincount(ends[side], claims[side], records)
            others = totals.sum(axis=0).take(ends[side]) - claims[side]
            left_over = _freedom(others, repeats[side])
            # One table has odd cycles, in which the messages would swing without damping.
            free[side] = np.sqrt(free[side] * left_over) if graph.size.single else left_over
    every = zip(totals.sum(axis=0).take(graph.ends), repeats, strict=True)
    freedom = np.prod([_freedom(*each) for each in every], axis=0)
    freedom[is_rival] = free.prod(axis=0)
    return np.log2(freedom)


def _freedom(claims: np.ndarray, repeats: float) -> np.ndarray:
    taken = np.expm1(np.clip(claims, 0, _LARGEST_LOG))
    return (1 + taken) / (1 + taken / repeats)
