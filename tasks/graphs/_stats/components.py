"""Connected components."""

import numpy as np

from shoal.tasks._jit import kernel, warm_up
from shoal.tasks.graphs.adjacency import Adjacency, triangle

_FIRST_EDGES = 2


def weak_components(adjacency: Adjacency) -> np.ndarray:
    """Number each node's component: 0 is the largest, and ties go by their first nodes.

    Joining each node to two neighbours finds most of a giant component. Its nodes can then be
    skipped, because an undirected edge that leaves it is also seen from its other end.
    """
    offsets, neighbours, n_nodes = adjacency.offsets, adjacency.neighbours, adjacency.n_nodes
    roots = np.arange(n_nodes, dtype=np.uint32)
    skipped = np.zeros(n_nodes, np.bool_)
    if n_nodes and not adjacency.directed:
        _join(offsets, neighbours, _FIRST_EDGES, skipped, roots)
        sampled, counts = np.unique(roots[:: 1 + n_nodes // 1024], return_counts=True)
        skipped = roots == sampled[counts.argmax()]
    _join(offsets, neighbours, n_nodes, skipped, roots)
    return number_by_size(roots)


def strong_components(adjacency: Adjacency) -> np.ndarray:
    """Number in the same way the groups of nodes that all reach each other along arcs."""
    if not (adjacency.directed and adjacency.n_nodes):
        return weak_components(adjacency)
    from scipy.sparse.csgraph import connected_components  # 15 MB that most runs do without.

    _, labels = connected_components(adjacency.to_scipy(None), connection="strong")
    return number_by_size(np.unique(labels, return_index=True)[1][labels])


def number_by_size(roots: np.ndarray) -> np.ndarray:
    """Number the components, given the first node of each node's."""
    sizes = np.zeros(int(roots.max(initial=0)) + 1, np.int64)
    np.add.at(sizes, roots, 1)
    firsts = np.flatnonzero(sizes)
    numbers = np.empty(len(sizes), np.int32)
    numbers[firsts[np.argsort(-sizes[firsts], kind="stable")]] = np.arange(len(firsts))
    return numbers[roots]


@warm_up
def warm_components() -> None:
    weak_components(triangle())


@kernel
def _join(
    offsets: np.ndarray, neighbours: np.ndarray, limit: int, skipped: np.ndarray, roots: np.ndarray
) -> None:
    """Join nodes along up to `limit` arcs each, then point each at its component's first node."""
    for node in range(len(roots)):
        if skipped[node]:
            continue
        for arc in range(offsets[node], min(offsets[node] + limit, offsets[node + 1])):
            # Rem's method: climb both trees at once, splicing the higher onto the lower.
            high, low = roots[node], roots[neighbours[arc]]
            while roots[high] != roots[low]:
                if roots[high] < roots[low]:
                    high, low = low, high
                parent = roots[high]
                roots[high] = roots[low]
                high = parent
    for node in range(len(roots)):
        roots[node] = roots[roots[node]]  # A parent is never after its child, so it is final.
