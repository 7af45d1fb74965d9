"""Triangles, clustering and transitivity: one task ranks the nodes, then many count."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from shoal import pipeline
from shoal.tasks._jit import frozen, warm_up
from shoal.tasks.graphs._stats import triangle_kernels as kernels
from shoal.tasks.graphs.adjacency import Adjacency, from_edges, triangle
from shoal.tasks.graphs.graph import Outline
from shoal.tasks.graphs.source import Source, derived

_WORK_PER_PART = 1 << 25
_WORK_PER_ARC = 16
_MAX_PARTS = 256


class Upward(NamedTuple):
    """A graph renumbered by ascending degree, with each edge in its lower node's row only."""

    #: The new number of each node.
    ranks: np.ndarray
    offsets: np.ndarray
    neighbours: np.ndarray
    #: For a directed graph, the `UP` and `DOWN` bits of each edge.
    arcs: np.ndarray | None


def counts_of(source: Source, upward: Any) -> pipeline.Job:
    """Return the Job of the counts that `measures` takes, given the shared input of `rank`."""
    units = derived(source.outline, _units)
    return source.over(count, units, [], "graphs_triangles", upward=upward).reduce(_add)


def measures(
    adjacency: Adjacency, upward: Upward, counts: np.ndarray, wanted: Collection[str]
) -> dict[str, np.ndarray]:
    """Return what is wanted of `triangles`, `clustering` and `transitivity`, as in networkx."""
    triangles = counts[kernels.TRIANGLES][upward.ranks]
    found = {"triangles": triangles.astype(np.int64)} if "triangles" in wanted else {}
    if "transitivity" in wanted:
        leaving = adjacency.out_degrees()
        is_plain = upward.arcs is None
        closed = 2 * triangles.sum() if is_plain else counts[kernels.TRANSITIVE].sum()
        found["transitivity"] = np.asarray(closed / max(leaving @ (leaving - 1), 1))
    if "clustering" in wanted and upward.arcs is None:
        found["clustering"] = np.empty(adjacency.n_nodes)
        kernels.fill_clustering(adjacency.offsets, adjacency.loops, triangles, found["clustering"])
    elif "clustering" in wanted:
        degrees = adjacency.degrees()
        higher = np.bincount(upward.neighbours, minlength=adjacency.n_nodes)
        mutual = degrees - (np.diff(upward.offsets) + higher)[upward.ranks]
        wedges = np.maximum(degrees * (degrees - 1) - 2 * mutual, 1)
        found["clustering"] = counts[kernels.ORIENTATIONS][upward.ranks] / wedges
    return found


def _units(graph: Outline) -> list[tuple[int, int]]:
    parts = _count_parts(graph)
    return [(part, parts) for part in range(parts)]


def _count_parts(graph: Outline) -> int:
    """Choose the number of units from the graph alone."""
    n_arcs, degrees = int(graph.offsets[-1]), np.diff(graph.offsets)
    longest_row = int(np.sqrt(n_arcs))  # No upward row of an undirected graph is longer.
    work = int(degrees @ np.minimum(degrees, longest_row)) + _WORK_PER_ARC * n_arcs
    # A part returns up to a count a node, which must not outweigh the counting in a sparse graph.
    affordable = 2 * n_arcs // max(graph.n_nodes, 1)
    return max(1, min(work // _WORK_PER_PART, affordable, _MAX_PARTS))


def rank(adjacency: Adjacency) -> Upward:
    """Renumber the graph for counting."""
    n_nodes = adjacency.n_nodes
    # NumPy sorts 16-bit keys by radix. Any order counts rightly, and few nodes are above the cap.
    order = np.minimum(adjacency.degrees(), 0xFFFF).astype(np.uint16).argsort(kind="stable")
    ranks = np.empty(n_nodes, np.uint32)
    ranks[order] = np.arange(n_nodes, dtype=np.uint32)
    if adjacency.directed:
        return _merge_directions(adjacency, ranks)
    n_edges = (len(adjacency.neighbours) - np.count_nonzero(adjacency.loops)) // 2
    offsets = np.zeros(n_nodes + 1, np.uint32 if n_edges < 2**32 else np.int64)
    neighbours = np.empty(n_edges + 1, np.uint32)
    kernels.keep_upward(adjacency.offsets, adjacency.neighbours, order, ranks, offsets, neighbours)
    return Upward(ranks, offsets, neighbours[:-1], None)


def _merge_directions(adjacency: Adjacency, ranks: np.ndarray) -> Upward:
    sources, targets = ranks[adjacency.sources()], ranks[adjacency.neighbours]
    proper = sources != targets
    sources, targets = sources[proper], targets[proper]
    ends = np.minimum(sources, targets), np.maximum(sources, targets)
    ways = np.where(sources < targets, kernels.UP, kernels.DOWN)
    merged, bits = from_edges(adjacency.n_nodes, *ends, ways, directed=True)
    return Upward(ranks, merged.offsets, merged.neighbours, frozen(bits, np.uint8))


def count(unit: tuple[int, int], *, upward: Upward) -> np.ndarray:
    """Count from the nodes that hold one share of the edges. Lower ranks gain nothing from them."""
    part, parts = unit
    n_nodes, n_edges = len(upward.ranks), len(upward.neighbours)
    shares = [n_edges * part // parts, n_edges * (part + 1) // parts]
    start, stop = np.searchsorted(upward.offsets, np.array(shares, upward.offsets.dtype)).tolist()
    # A node has no more triangles than the graph has edges, so the offsets' type holds them.
    counts = np.zeros((1 if upward.arcs is None else 3, n_nodes - start), upward.offsets.dtype)
    rows = frozen(upward.offsets), frozen(upward.neighbours)
    if upward.arcs is None:
        kernels.count_triangles(*rows, start, stop, counts[kernels.TRIANGLES])
    else:
        kernels.count_directed_triangles(*rows, frozen(upward.arcs), start, stop, counts)
    return counts


def _add(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """Add two parts' counts, both of which end at the highest rank."""
    total = earlier.copy()
    total[:, total.shape[1] - later.shape[1] :] += later
    return total


@warm_up
def warm_triangles() -> None:
    _warm(triangle())


@warm_up
def warm_directed_triangles() -> None:
    _warm(triangle(directed=True))


def _warm(graph: Adjacency) -> None:
    upward = rank(graph)
    measures(graph, upward, count((0, 1), upward=upward), ["clustering"])
