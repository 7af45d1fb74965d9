"""Communities of high modularity, by the Leiden algorithm. It is one task, so its seed decides."""

from typing import NamedTuple

import numpy as np

from shoal.tasks._jit import frozen, warm_up
from shoal.tasks.graphs._stats import leiden_kernels as kernels
from shoal.tasks.graphs._stats.components import number_by_size
from shoal.tasks.graphs.adjacency import (
    Adjacency,
    from_edges,
    kept_offsets,
    triangle,
    without_loops,
)

#: Another iteration follows one that has raised modularity by more than this share.
_WORTHWHILE = 0.005
#: A small graph's iterations cost little, so up to `_SMALL_ITERATIONS` are run whatever they gain.
_SMALL_ARCS, _SMALL_ITERATIONS = 1 << 20, 10
#: A large level is shuffled in runs of nodes, whose rows lie together in memory.
_RUN, _FEWEST_RUNS = 16, 1024


class _Level(NamedTuple):
    """A graph whose nodes are sets of the original nodes. The kernels' first arguments."""

    offsets: np.ndarray
    neighbours: np.ndarray
    weights: np.ndarray
    strengths: np.ndarray
    scale: float


def leiden(
    adjacency: Adjacency, weights: np.ndarray | None, resolution: float, seed: int
) -> tuple[np.ndarray, float]:
    """Return each node's community, 0 being the largest, and the modularity."""
    level, rng = _first_level(adjacency, weights, resolution), np.random.default_rng(seed)
    communities = np.arange(adjacency.n_nodes, dtype=np.uint32)
    if not (n_arcs := len(level.neighbours)):
        return communities.astype(np.int32), np.nan
    iterations, modularity = 0, -np.inf
    while True:
        before, (communities, modularity) = modularity, _iterate(level, communities, rng)
        iterations += 1
        is_cheap = iterations < min(_SMALL_ARCS // n_arcs, _SMALL_ITERATIONS)
        if not is_cheap and modularity - before <= _WORTHWHILE * abs(modularity) + 1e-9:
            return number_by_size(communities), modularity


def _first_level(adjacency: Adjacency, weights: np.ndarray | None, resolution: float) -> _Level:
    adjacency, weights = without_loops(adjacency, weights)
    if weights is not None:
        weights = weights / (weights.max(initial=0) or 1)  # So that no sum overflows.
        if not (kept := weights > 0).all():
            offsets, weights = kept_offsets(adjacency.offsets, kept), weights[kept]
            adjacency = adjacency._replace(offsets=offsets, neighbours=adjacency.neighbours[kept])
    n_nodes = adjacency.n_nodes
    if adjacency.directed:
        ends = adjacency.sources(), adjacency.neighbours
        weights = np.ones(len(ends[0])) if weights is None else weights
        ways = [np.bincount(end, weights, n_nodes) for end in ends]
        adjacency, weights = from_edges(n_nodes, *ends, weights, directed=False)
    elif weights is None:
        ways = [np.diff(adjacency.offsets)]
    else:
        ways = [np.bincount(adjacency.sources(), weights, n_nodes)]
    strengths = frozen(np.column_stack(ways), np.float64)
    # An undirected edge stands for two arcs, which the rows hold as one.
    scale = resolution / (strengths[:, 0].sum() or 1) / (1 if len(ways) == 2 else 2)
    rows = frozen(adjacency.offsets), frozen(adjacency.neighbours)
    return _Level(*rows, frozen([] if weights is None else weights), strengths, scale)


def _iterate(
    level: _Level, communities: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Move, refine and aggregate until no two nodes join. Each node is then a community.

    Nodes only ever join a part that they have an edge to, so every community is connected.
    """
    places = np.arange(len(communities), dtype=np.uint32)
    while True:
        order = _shuffled(len(communities), rng)
        communities = _moved(level, communities, order)
        parts = _refined(level, communities, order)
        if (n_parts := int(parts.max()) + 1) == len(parts):
            return places, _modularity(level)
        level, places = _aggregated(level, parts, n_parts), parts[places]
        communities, finer = np.empty(n_parts, np.uint32), communities
        communities[parts] = finer


def _shuffled(n_nodes: int, rng: np.random.Generator) -> np.ndarray:
    run = _RUN if n_nodes >= _RUN * _FEWEST_RUNS else 1
    order = (rng.permutation(-(-n_nodes // run))[:, None] * run + np.arange(run)).ravel()
    return order[order < n_nodes].astype(np.uint32)


def _moved(level: _Level, communities: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return the communities once no node would leave its own."""
    n_nodes, communities, waiting = len(order), communities.copy(), order
    groups = np.zeros((2 * n_nodes, kernels.OUT + level.strengths.shape[1]))
    groups[:n_nodes, kernels.OUT :] = _totals(level, communities, n_nodes)
    margins, near = np.zeros(n_nodes, np.float32), np.empty(n_nodes + 1, np.uint32)
    while len(waiting):
        kernels.move_nodes(*level, waiting, communities, groups, margins, near)
        waiting = order.compress((margins < 0).take(order))
    return _renumbered(communities)


def _refined(level: _Level, communities: np.ndarray, order: np.ndarray) -> np.ndarray:
    n_nodes, totals = len(order), _totals(level, communities, 0)
    offsets, cuts = np.zeros(n_nodes + 1, np.int64), np.empty(n_nodes)
    arcs = np.empty(len(level.neighbours), np.uint32), np.empty(len(level.weights))
    kernels.keep_inside(*level[:3], communities, offsets, *arcs, cuts)
    inside = _Level(frozen(offsets), frozen(arcs[0]), frozen(arcs[1]), *level[3:])
    parts, near = np.arange(n_nodes, dtype=np.uint32), np.empty(n_nodes, np.uint32)
    groups = np.column_stack([np.zeros(n_nodes), level.strengths])
    may_move = np.empty(n_nodes, np.bool_)
    kernels.refine(*inside, order, communities, totals, parts, groups, cuts, may_move, near)
    return _renumbered(parts)


def _aggregated(level: _Level, parts: np.ndarray, n_parts: int) -> _Level:
    keys = parts.astype(np.uint64) << np.uint64(32) | np.arange(len(parts), dtype=np.uint64)
    by_part, room = np.sort(keys).astype(np.uint32), len(level.neighbours)
    offsets, arcs = np.zeros(n_parts + 1, np.int64), (np.empty(room, np.uint32), np.empty(room))
    kernels.aggregate(*level[:3], by_part, parts, np.zeros(n_parts), offsets, *arcs)
    neighbours, weights = (frozen(column[: offsets[-1]]) for column in arcs)
    strengths = frozen(_totals(level, parts, n_parts))
    return _Level(frozen(offsets), neighbours, weights, strengths, level.scale)


def _modularity(level: _Level) -> float:
    """Return the modularity if each of the level's nodes is a community."""
    out, into, total = level.strengths[:, 0], level.strengths[:, -1], level.strengths.sum()
    between = level.weights.sum() if len(level.weights) else len(level.neighbours)
    return float(1 - (between + 2 * level.scale * (out * into).sum()) / total)


def _totals(level: _Level, groups: np.ndarray, n_groups: int) -> np.ndarray:
    return np.column_stack([np.bincount(groups, way, n_groups) for way in level.strengths.T])


def _renumbered(groups: np.ndarray) -> np.ndarray:
    """Close the gaps between the groups' numbers."""
    is_used = np.zeros(int(groups.max()) + 1, np.bool_)
    is_used[groups] = True
    return (np.cumsum(is_used, dtype=np.uint32) - np.uint32(1))[groups]


@warm_up
def warm_communities() -> None:
    leiden(triangle(), None, 1.0, 0)
