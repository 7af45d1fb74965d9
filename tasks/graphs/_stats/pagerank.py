"""PageRank, by Gauss-Seidel sweeps, which need about half as many as the power method."""

import math

import numpy as np

from shoal.tasks._jit import frozen, kernel, warm_up
from shoal.tasks.graphs.adjacency import Adjacency, reversed_arcs, triangle, without_loops


def pagerank(
    adjacency: Adjacency,
    weights: np.ndarray | None,
    restart: np.ndarray | None,
    alpha: float,
    tolerance: float,
) -> np.ndarray:
    """Return scores that sum to 1. Dead ends hand theirs on by `restart`, or else evenly."""
    n_nodes = adjacency.n_nodes
    if not n_nodes:
        return np.empty(0)
    adjacency, weights = without_loops(adjacency, weights)
    if weights is None:
        leaving = np.subtract(adjacency.offsets[1:], adjacency.offsets[:-1], dtype=np.float64)
    else:
        weights = weights / (weights.max(initial=0) or 1)  # So that no sum overflows.
        leaving = np.bincount(adjacency.sources(), weights, n_nodes).astype(np.float64, copy=False)
    incoming, weights = reversed_arcs(adjacency, weights)
    rows = incoming.offsets, incoming.neighbours, frozen([] if weights is None else weights)
    restart = frozen([1 / n_nodes] if restart is None else restart)

    dead_ends = np.flatnonzero(leaving == 0)
    leaving[dead_ends] = 1
    # What a node sends along an arc of weight 1: one random read an arc, and no division.
    shares = restart / leaving
    total = 1.0
    # A sweep shrinks the error by alpha or more, so beyond this only rounding is left.
    for _ in range(10 + 2 * math.ceil(math.log(tolerance) / math.log(max(alpha, 0.1)))):
        # Restarts follow the present total, or else that would take longest of all to settle.
        restarting = (1 - alpha) * total + alpha * shares[dead_ends].sum()
        change, total = _sweep(*rows, leaving, restart, restarting, alpha, shares)
        if change <= tolerance * total:
            break
    shares *= leaving
    shares /= shares.sum()
    return shares


@warm_up
def warm_pagerank() -> None:
    pagerank(triangle(), None, None, 0.85, 1)


@kernel
def _sweep(
    offsets: np.ndarray,
    origins: np.ndarray,
    weights: np.ndarray,
    leaving: np.ndarray,
    restart: np.ndarray,
    restarting: float,
    alpha: float,
    shares: np.ndarray,
) -> tuple[float, float]:
    """Update every share in place. Return the scores' absolute change, and their total."""
    change = total = 0.0
    for node in range(len(shares)):
        start, stop = np.uint64(offsets[node]), np.uint64(offsets[node + 1])
        pulled = 0.0
        if len(weights):
            for arc in range(start, stop):
                pulled += weights[arc] * shares[origins[arc]]
        else:
            for arc in range(start, stop):
                pulled += shares[origins[arc]]
        score = alpha * pulled + restarting * restart[min(node, len(restart) - 1)]
        change += abs(score - shares[node] * leaving[node])
        total += score
        shares[node] = score / leaving[node]
    return change, total
