"""Sums over the shortest paths from sources, for closeness and betweenness."""

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks._jit.intrinsics import popcount, prefetch
from shoal.tasks.graphs.adjacency import prefetch_row

#: Searches that share one pass, a bit each.
WORD = 64

_LOOK_AHEAD = 4
#: Paths whose lengths differ by less than this share are equally short, as 0.1 + 0.2 and 0.3 are.
_ROUNDING = 1e-12


@kernel
def add_distances(
    offsets: np.ndarray, neighbours: np.ndarray, sources: np.ndarray, totals: np.ndarray
) -> None:
    """Add to each node's row how many of up to 64 sources reach it, and their distances."""
    n_nodes = len(totals)
    seen, arriving = np.zeros(n_nodes, np.uint64), np.zeros(n_nodes, np.uint64)
    leaving = np.zeros(n_nodes, np.uint64)
    frontier, coming = np.empty(n_nodes + 1, np.uint32), np.empty(n_nodes + 1, np.uint32)
    for bit in range(len(sources)):
        frontier[bit] = sources[bit]
        seen[sources[bit]] = leaving[bit] = np.uint64(1) << np.uint64(bit)
    size, distance = len(sources), 0
    while size:
        found = np.uint64(0)
        for place in range(size):
            prefetch_row(neighbours, offsets[frontier[min(place + _LOOK_AHEAD, size - 1)]])
            node, searches = frontier[place], leaving[place]
            for arc in range(np.uint64(offsets[node]), np.uint64(offsets[node + 1])):
                other = neighbours[arc]
                coming[found] = other
                found += np.uint64(arriving[other] == 0)
                arriving[other] |= searches
        size, distance = 0, distance + 1
        for slot in range(found):
            node = coming[slot]
            fresh = arriving[node] & ~seen[node]
            arriving[node] = 0
            if fresh:
                seen[node] |= fresh
                totals[node, 0] += popcount(fresh)
                totals[node, 1] += popcount(fresh) * distance
                frontier[size], leaving[size] = node, fresh
                size += 1


@kernel
def add_dependencies(
    offsets: np.ndarray, neighbours: np.ndarray, sources: np.ndarray, totals: np.ndarray
) -> None:
    """Add each node's share of the shortest paths from the sources (Brandes, 2001).

    The search notes the arcs that lead one step further, so the way back reads only those, and
    neither way has a branch that depends on an arc.
    """
    n_nodes = len(totals)
    unseen = np.uint32(0xFFFFFFFF)
    depths, paths = np.full(n_nodes, unseen), np.zeros(n_nodes)
    queue, onward = np.empty(n_nodes + 1, np.uint32), np.empty(len(neighbours) + 1, np.uint32)
    ends = np.zeros(n_nodes + 1, np.uint64)
    for source in sources:
        queue[0], depths[source], paths[source] = source, 0, 1.0
        head, tail, noted = 0, 1, np.uint64(0)
        while head < tail:
            prefetch(offsets, queue[min(head + 2 * _LOOK_AHEAD, tail - 1)])
            prefetch_row(neighbours, offsets[queue[min(head + _LOOK_AHEAD, tail - 1)]])
            node = queue[head]
            deeper, count = np.uint32(depths[node] + 1), paths[node]
            for arc in range(np.uint64(offsets[node]), np.uint64(offsets[node + 1])):
                onward[noted] = neighbours[arc]
                noted += np.uint64(depths[neighbours[arc]] >= deeper)
            for place in range(ends[head], noted):
                other = onward[place]
                queue[tail] = other
                tail += depths[other] == unseen
                depths[other] = deeper
                paths[other] += count
            head += 1
            ends[head] = noted
        _add_on_the_way_back(queue[:tail], ends, onward, paths, totals)
        for head in range(tail):
            depths[queue[head]], paths[queue[head]] = unseen, 0.0


@kernel
def add_dependencies_by_length(
    offsets: np.ndarray,
    neighbours: np.ndarray,
    lengths: np.ndarray,
    distances: np.ndarray,
    order: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Do the same for one source, given its distances and the nodes it reaches, nearest first."""
    paths, ends = np.zeros(len(totals)), np.zeros(len(order) + 1, np.uint64)
    limits, onward = distances * (1 + _ROUNDING), np.empty(len(neighbours) + 1, np.uint32)
    paths[order[0]], noted = 1.0, np.uint64(0)
    for head in range(len(order)):
        prefetch(offsets, order[min(head + 2 * _LOOK_AHEAD, len(order) - 1)])
        coming = offsets[order[min(head + _LOOK_AHEAD, len(order) - 1)]]
        prefetch_row(neighbours, coming)
        prefetch_row(lengths, coming)
        node = order[head]
        limits[node] = -1  # No path returns to it, however short an edge is.
        for arc in range(np.uint64(offsets[node]), np.uint64(offsets[node + 1])):
            onward[noted] = neighbours[arc]
            noted += np.uint64(distances[node] + lengths[arc] <= limits[neighbours[arc]])
        for place in range(ends[head], noted):
            paths[onward[place]] += paths[node]
        ends[head + 1] = noted
    _add_on_the_way_back(order, ends, onward, paths, totals)


@kernel(allocates=False)
def _add_on_the_way_back(
    order: np.ndarray, ends: np.ndarray, onward: np.ndarray, paths: np.ndarray, totals: np.ndarray
) -> None:
    """From the farthest node on, replace a node's count of paths with what each is worth."""
    for head in range(len(order) - 1, 0, -1):
        node, worth = order[head], 0.0
        for place in range(ends[head], ends[head + 1]):
            worth += paths[onward[place]]
        totals[node] += paths[node] * worth
        paths[node] = 1 / paths[node] + worth
