"""Triangle counting on a graph whose edges point from the lower degree to the higher.

Each triangle is then found once, from its lowest node, and a hub's long row is never scanned.
"""

from itertools import permutations

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks._jit.intrinsics import prefetch
from shoal.tasks.graphs.adjacency import prefetch_row

#: The bits that say which of an upward edge's two arcs a directed graph has.
UP, DOWN = 1, 2

#: Rows of the counts: triangles; their directed cycles of any orientation (Fagiolo's numerator);
#: and their triples with a -> b, b -> c and a -> c. Undirected graphs need only the first.
TRIANGLES, ORIENTATIONS, TRANSITIVE = range(3)

_LOOK_AHEAD = 8


def _tallies(low_middle: int, middle_high: int, low_high: int) -> tuple[int, int]:
    """Return a triangle's orientations and transitive triples, given its edges' arcs."""
    edges = {(0, 1): low_middle, (1, 2): middle_high, (0, 2): low_high}
    arcs = {pair for pair, bits in edges.items() if bits & UP}
    arcs |= {pair[::-1] for pair, bits in edges.items() if bits & DOWN}
    transitive = sum({(a, b), (b, c), (a, c)} <= arcs for a, b, c in permutations(range(3)))
    return low_middle.bit_count() * middle_high.bit_count() * low_high.bit_count(), transitive


_TALLIES = np.array([_tallies(*bits) for bits in np.ndindex(4, 4, 4)]).reshape(4, 4, 4, 2)


@kernel
def keep_upward(
    offsets: np.ndarray,
    neighbours: np.ndarray,
    order: np.ndarray,
    ranks: np.ndarray,
    upward_offsets: np.ndarray,
    upward: np.ndarray,
) -> None:
    """Renumber an undirected graph by rank, keeping upward edges. `upward` needs a spare slot."""
    kept, last = np.uint64(0), len(order) - 1
    for rank in range(len(order)):
        # Three reads depend on each other, so each is started for a node that is nearer.
        prefetch(offsets, order[min(rank + 2 * _LOOK_AHEAD, last)])
        prefetch_row(neighbours, offsets[order[min(rank + _LOOK_AHEAD, last)]])
        soon = order[min(rank + 2, last)]
        for arc in range(np.uint64(offsets[soon]), np.uint64(offsets[soon + 1])):
            prefetch(ranks, neighbours[arc])
        node = order[rank]
        for arc in range(np.uint64(offsets[node]), np.uint64(offsets[node + 1])):
            other = ranks[neighbours[arc]]
            upward[kept] = other
            kept += np.uint64(other > rank)  # A branch here would be mispredicted half the time.
        upward_offsets[rank + 1] = kept


@kernel
def count_triangles(
    offsets: np.ndarray, upward: np.ndarray, start: int, stop: int, counts: np.ndarray
) -> None:
    """Add the triangles whose lowest rank is in range to `counts`, which begins at `start`."""
    n_nodes = len(offsets) - 1
    marks = np.zeros(n_nodes, np.uint8)
    closing = np.empty(n_nodes, np.uint32)
    first, last, ahead = np.uint64(start), np.uint64(len(upward) - 1), np.uint64(_LOOK_AHEAD)
    for low in range(first, np.uint64(stop)):
        begin, end = np.uint64(offsets[low]), np.uint64(offsets[low + np.uint64(1)])
        if end - begin < 2:
            continue
        for arc in range(begin, end):
            marks[upward[arc]] = 1
        for arc in range(begin, end):
            # Rows are short, so their starts are the wait.
            prefetch(offsets, upward[min(arc + ahead + ahead, last)])
            prefetch_row(upward, offsets[upward[min(arc + ahead, last)]])
            middle = upward[arc]
            found = np.uint64(0)
            for onward in range(np.uint64(offsets[middle]), np.uint64(offsets[middle + 1])):
                high = upward[onward]
                closing[found] = high
                found += marks[high]
            if found:
                for place in range(found):
                    counts[closing[place] - first] += 1
                counts[middle - first] += found
                counts[low - first] += found
        for arc in range(begin, end):
            marks[upward[arc]] = 0


@kernel
def fill_clustering(
    offsets: np.ndarray, loops: np.ndarray, triangles: np.ndarray, clustering: np.ndarray
) -> None:
    """Divide by each node's pairs of neighbours. NumPy's temporaries would be the memory's peak."""
    for node in range(len(clustering)):
        degree = offsets[node + 1] - offsets[node] - loops[node]
        clustering[node] = triangles[node] / max(degree * (degree - 1) // 2, 1)


@kernel
def count_directed_triangles(
    offsets: np.ndarray,
    upward: np.ndarray,
    arcs: np.ndarray,
    start: int,
    stop: int,
    counts: np.ndarray,
) -> None:
    """Do as `count_triangles` does for all three rows of `counts`, given each edge's arc bits."""
    marks = np.zeros(len(offsets) - 1, np.uint8)
    for low in range(start, stop):
        for edge in range(offsets[low], offsets[low + 1]):
            marks[upward[edge]] = arcs[edge]
        for edge in range(offsets[low], offsets[low + 1]):
            middle = upward[edge]
            for onward in range(np.uint64(offsets[middle]), np.uint64(offsets[middle + 1])):
                high = upward[onward]
                if marks[high]:
                    tallies = _TALLIES[arcs[edge], arcs[onward], marks[high]]
                    for corner in (low - start, middle - start, high - start):
                        counts[TRIANGLES, corner] += 1
                        counts[ORIENTATIONS, corner] += tallies[0]
                    counts[TRANSITIVE, low - start] += tallies[1]
        for edge in range(offsets[low], offsets[low + 1]):
            marks[upward[edge]] = 0
