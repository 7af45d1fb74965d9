"""The compressed rows that every kernel reads, and how they are built from edges."""

from typing import NamedTuple

import numpy as np

from shoal.tasks._jit import frozen, kernel


class Adjacency(NamedTuple):
    """Rows in ascending order, without repeats. An undirected edge is in both its nodes' rows."""

    #: int64. Node v's arcs are at positions offsets[v] to offsets[v + 1].
    offsets: np.ndarray
    #: uint32: unsigned indices spare Numba's check for negative ones.
    neighbours: np.ndarray
    #: Whether each node's row holds the node itself. Statistics leave such loops out.
    loops: np.ndarray
    directed: bool

    @property
    def n_nodes(self) -> int:
        return len(self.loops)

    def sources(self) -> np.ndarray:
        """Return the node at which each arc starts."""
        return np.repeat(np.arange(self.n_nodes, dtype=np.uint32), np.diff(self.offsets))

    def out_degrees(self) -> np.ndarray:
        """Return each row's length, loops aside."""
        return np.diff(self.offsets) - self.loops

    def degrees(self) -> np.ndarray:
        """Return the number of edges at each node, or of arcs in and out, loops aside."""
        degrees = self.out_degrees()
        if self.directed:
            degrees += np.bincount(self.neighbours, minlength=self.n_nodes) - self.loops
        return degrees


def from_edges(
    n_nodes: int,
    sources: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None,
    *,
    directed: bool,
) -> tuple[Adjacency, np.ndarray | None]:
    """Return the rows and their arcs' weights, given positions known to be below `n_nodes`.

    Repeated edges become one, with the sum of their weights. Two counting sorts, by target and
    then by source, leave every row sorted in linear time.
    """
    sources, targets = frozen(sources, np.uint32), frozen(targets, np.uint32)
    given = frozen([] if weights is None else weights, np.float64)
    columns, rows = np.zeros((2, n_nodes + 2), np.int64)
    _count_arcs(sources, targets, directed, rows, columns)
    rows, columns = rows.cumsum(), columns.cumsum()
    n_weights = 0 if weights is None else rows[-1]

    origins, origin_weights = np.empty(rows[-1], np.uint32), np.empty(n_weights)
    _fill_columns(sources, targets, given, directed, columns, origins, origin_weights)
    neighbours, merged = np.empty(rows[-1], np.uint32), np.empty(n_weights)
    _fill_rows(columns, origins, origin_weights, rows, neighbours, merged)
    del origins, origin_weights

    offsets, loops = rows[:-1], np.zeros(n_nodes, np.bool_)
    _merge_repeats(offsets, neighbours, merged, loops)
    if offsets[-1] < len(neighbours):  # Copies let go of the room that repeats took.
        neighbours, merged = neighbours[: offsets[-1]].copy(), merged[: offsets[-1]].copy()
    adjacency = Adjacency(frozen(offsets), frozen(neighbours), frozen(loops), directed)
    return adjacency, None if weights is None else frozen(merged)


# Node v is counted in slot v + 2. After a running sum, slot v + 1 holds its start and serves as its
# cursor, so that filling leaves plain offsets behind.


@kernel
def _count_arcs(
    sources: np.ndarray, targets: np.ndarray, directed: bool, rows: np.ndarray, columns: np.ndarray
) -> None:
    for edge in range(len(sources)):
        source, target = sources[edge], targets[edge]
        rows[source + 2] += 1
        if directed:
            columns[target + 2] += 1
        elif source != target:
            rows[target + 2] += 1
    if not directed:
        for slot in range(len(rows)):
            columns[slot] = rows[slot]


@kernel
def _fill_columns(
    sources: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    directed: bool,
    columns: np.ndarray,
    origins: np.ndarray,
    origin_weights: np.ndarray,
) -> None:
    for edge in range(len(sources)):
        source, target = sources[edge], targets[edge]
        for _ in range(1 if directed or source == target else 2):
            place = columns[target + 1]
            columns[target + 1] = place + 1
            origins[place] = source
            if len(weights):
                origin_weights[place] = weights[edge]
            source, target = target, source


@kernel
def _fill_rows(
    columns: np.ndarray,
    origins: np.ndarray,
    origin_weights: np.ndarray,
    rows: np.ndarray,
    neighbours: np.ndarray,
    weights: np.ndarray,
) -> None:
    for target in range(len(columns) - 2):
        for arc in range(columns[target], columns[target + 1]):
            place = rows[origins[arc] + 1]
            rows[origins[arc] + 1] = place + 1
            neighbours[place] = target
            if len(weights):
                weights[place] = origin_weights[arc]


@kernel
def _merge_repeats(
    offsets: np.ndarray, neighbours: np.ndarray, weights: np.ndarray, loops: np.ndarray
) -> None:
    kept = start = 0
    for node in range(len(loops)):
        stop, previous = offsets[node + 1], -1
        for arc in range(start, stop):
            neighbour = neighbours[arc]
            if neighbour != previous:
                neighbours[kept] = previous = neighbour
                if len(weights):
                    weights[kept] = weights[arc]
                if neighbour == node:
                    loops[node] = True
                kept += 1
            elif len(weights):
                weights[kept - 1] += weights[arc]
        offsets[node + 1], start = kept, stop
