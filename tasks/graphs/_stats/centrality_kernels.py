"""Breadth-first searches from a block of sources, for closeness and betweenness."""

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks._jit.intrinsics import popcount, prefetch
from shoal.tasks.graphs.adjacency import prefetch_row

#: Searches that share one pass, a bit each.
WORD = 64

_LOOK_AHEAD = 4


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
        # From here a finished node's slot holds what each path into it is worth.
        for head in range(tail - 1, 0, -1):
            node, worth = queue[head], 0.0
            for place in range(ends[head], ends[head + 1]):
                worth += paths[onward[place]]
            totals[node] += paths[node] * worth
            paths[node] = 1 / paths[node] + worth
        for head in range(tail):
            depths[queue[head]], paths[queue[head]] = unseen, 0.0
