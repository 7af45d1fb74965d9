"""Core numbers, by peeling the graph level by level."""

import numpy as np

from shoal.tasks._jit import frozen, kernel, warm_up
from shoal.tasks._jit.intrinsics import prefetch
from shoal.tasks.graphs.adjacency import Adjacency, from_edges, prefetch_row, triangle

_LOOK_AHEAD = 8


def core_numbers(adjacency: Adjacency) -> np.ndarray:
    """Return the largest k for which each node is in a subgraph whose degrees are all k or more."""
    offsets, neighbours = _arcs_both_ways(adjacency)
    degrees = adjacency.degrees().astype(np.int32)
    cores = np.empty(adjacency.n_nodes, np.int32)
    alive = np.arange(adjacency.n_nodes, dtype=np.uint32)
    queue = np.zeros(adjacency.n_nodes + 2 * _LOOK_AHEAD + 1, np.uint32)
    _peel(offsets, neighbours, degrees, alive, queue, cores)
    return cores


def _arcs_both_ways(adjacency: Adjacency) -> tuple[np.ndarray, np.ndarray]:
    """Return rows in which two nodes with arcs to each other are neighbours twice."""
    if not adjacency.directed:
        return adjacency.offsets, adjacency.neighbours
    ends, ones = (adjacency.sources(), adjacency.neighbours), np.ones(len(adjacency.neighbours))
    merged, weights = from_edges(adjacency.n_nodes, *ends, ones, directed=False)
    times = frozen(weights, np.int64)
    offsets = np.concatenate([[0], times.cumsum()])[merged.offsets]
    return frozen(offsets), frozen(merged.neighbours.repeat(times))


@warm_up
def warm_cores() -> None:
    core_numbers(triangle())


@kernel
def _peel(
    offsets: np.ndarray,
    neighbours: np.ndarray,
    degrees: np.ndarray,
    alive: np.ndarray,
    queue: np.ndarray,
    cores: np.ndarray,
) -> None:
    """A degree keeps falling after its node is queued, so it passes the level only once."""
    head = tail = np.uint64(0)
    n_alive, level = np.uint64(len(alive)), 0
    while n_alive:
        kept = np.uint64(0)
        for place in range(n_alive):
            node = alive[place]
            degree = degrees[node]
            queue[tail] = alive[kept] = node
            tail += np.uint64(degree == level)
            kept += np.uint64(degree > level)
        n_alive = kept
        while head < tail:
            node = queue[head]
            head += np.uint64(1)
            cores[node] = level
            if tail == len(alive):  # The innermost core has the longest rows, and none to peel.
                continue
            prefetch(offsets, queue[head + np.uint64(2 * _LOOK_AHEAD)])
            coming = offsets[queue[head + np.uint64(_LOOK_AHEAD)]]
            prefetch_row(neighbours, coming)
            prefetch(neighbours, coming + 32)
            for arc in range(np.uint64(offsets[node]), np.uint64(offsets[node + 1])):
                other = neighbours[arc]
                left = degrees[other] - 1
                degrees[other] = left
                if left == level:
                    queue[tail] = other
                    tail += np.uint64(1)
        level += 1
