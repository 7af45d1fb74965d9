"""The compressed rows that every kernel reads, and how they are built from edges."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from shoal._garbage import release_freed
from shoal.tasks._jit import frozen, kernel, warm_up
from shoal.tasks._jit.intrinsics import prefetch

if TYPE_CHECKING:
    from scipy import sparse

_LOOK_AHEAD = 16
_LARGE_ARCS = 1 << 23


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
        degrees = np.diff(self.offsets)
        degrees -= self.loops
        return degrees

    def in_degrees(self) -> np.ndarray:
        """Return the number of arcs that lead to each node, loops aside."""
        return np.bincount(self.neighbours, minlength=self.n_nodes) - self.loops

    def degrees(self) -> np.ndarray:
        """Return the number of edges at each node, or of arcs in and out, loops aside."""
        return self.out_degrees() + self.in_degrees() if self.directed else self.out_degrees()

    def to_scipy(self, weights: np.ndarray | None) -> "sparse.csr_array":
        """Return a new matrix of the weights, or of ones."""
        from scipy import sparse

        values = np.ones(len(self.neighbours)) if weights is None else weights
        rows = values, self.neighbours.view(np.int32), self.offsets
        return sparse.csr_array(rows, (self.n_nodes, self.n_nodes), copy=True)


def from_edges(
    n_nodes: int,
    sources: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None,
    *,
    directed: bool,
) -> tuple[Adjacency, np.ndarray | None]:
    """Return the rows and their arcs' weights, given positions known to be below `n_nodes`.

    Repeated edges become one, with the sum of their weights.
    """
    return from_pairs(n_nodes, pairs_of(sources, targets), weights, directed=directed)[:2]


def pairs_of(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return a 64-bit word for each edge, given ends that fit in 32 bits."""
    pairs = np.empty(len(sources), np.uint64)
    ends = ends_of(pairs)
    ends[:, 0], ends[:, 1] = sources, targets
    return pairs


def ends_of(pairs: np.ndarray) -> np.ndarray:
    """View 64-bit words as rows of a source and a target."""
    return pairs.view(np.uint32).reshape(-1, 2)


def from_pairs(
    n_nodes: int,
    pairs: np.ndarray,
    weights: np.ndarray | None,
    *,
    directed: bool,
    with_lightest: bool = False,
) -> tuple[Adjacency, np.ndarray | None, np.ndarray | None]:
    """Do as `from_edges` does, in the memory of `pairs`. No view of that may be used again.

    An edge's word has just the room of its two arcs, so building needs no second copy. Last comes
    the least weight among each arc's repeats, if that is asked for and any edge is repeated.
    """
    lightest = None
    _make_sort_keys(ends_of(pairs), directed, pairs)
    if weights is None:
        pairs.sort()
        given = np.empty(0)
    else:
        order = pairs.argsort()
        pairs, given = pairs[order], np.asarray(weights, np.float64)[order]
        del order
        if with_lightest and not (is_first := np.diff(pairs, prepend=~pairs[:1]) != 0).all():
            lightest = np.minimum.reduceat(given, np.flatnonzero(is_first))
    own, mirrored = np.zeros((2, n_nodes), np.uint32)
    loops, offsets = np.zeros(n_nodes, np.bool_), np.zeros(n_nodes + 1, np.int64)
    n_edges = _merge_repeats(pairs, pairs.view(np.uint32), given, own, mirrored, loops)
    offsets[1:] = own
    if not directed:
        offsets[1:] += mirrored
        offsets[1:] -= loops
    offsets.cumsum(out=offsets)
    n_arcs = int(offsets[-1])
    pairs.resize((n_arcs + 1) // 2, refcheck=False)
    neighbours = pairs.view(np.uint32)[:n_arcs]
    if weights is not None:
        given.resize(n_arcs, refcheck=False)
    if not directed:
        if lightest is not None:
            lightest = np.resize(lightest, n_arcs)
            _mirror(own, n_edges, offsets[1:].copy(), neighbours.copy(), lightest)
        _mirror(own, n_edges, offsets[1:].copy(), neighbours, given)
    adjacency = Adjacency(frozen(offsets), frozen(neighbours), frozen(loops), directed)
    sums = None if weights is None else frozen(given)
    return adjacency, sums, None if lightest is None else frozen(lightest)


def release_scratch(adjacency: Adjacency) -> None:
    """Hand freed memory back after a step, if the graph is large."""
    if len(adjacency.neighbours) >= _LARGE_ARCS:
        release_freed()


def reversed_arcs(
    adjacency: Adjacency, weights: np.ndarray | None
) -> tuple[Adjacency, np.ndarray | None]:
    """Return the rows of the arcs that lead to each node."""
    if not adjacency.directed:
        return adjacency, weights
    ends = adjacency.neighbours, adjacency.sources()
    return from_edges(adjacency.n_nodes, *ends, weights, directed=True)


def running_offsets(lengths: Any) -> np.ndarray:
    """Return where each of consecutive runs starts, and where the last one ends."""
    return frozen(np.concatenate([[0], np.cumsum(lengths)]), np.int64)


def kept_offsets(offsets: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Return the offsets of rows that keep only the arcs for which `kept` is true."""
    return frozen(offsets - np.searchsorted(np.flatnonzero(~kept), offsets))


def without_loops(
    adjacency: Adjacency, weights: np.ndarray | None
) -> tuple[Adjacency, np.ndarray | None]:
    """Return the rows and weights of the arcs between two different nodes."""
    if not adjacency.loops.any():
        return adjacency, weights
    kept = adjacency.sources() != adjacency.neighbours
    rows = kept_offsets(adjacency.offsets, kept), frozen(adjacency.neighbours[kept])
    proper = Adjacency(*rows, frozen(np.zeros_like(adjacency.loops)), adjacency.directed)
    return proper, None if weights is None else weights[kept]


def without_direction(adjacency: Adjacency) -> Adjacency:
    """Return the rows in which an arc either way is an edge."""
    if not adjacency.directed:
        return adjacency
    ends = adjacency.sources(), adjacency.neighbours
    return from_edges(adjacency.n_nodes, *ends, None, directed=False)[0]


def triangle(*, directed: bool = False) -> Adjacency:
    """Return a graph for warm-ups. It takes no kernel, so they need not wait for one."""
    rows = [[1], [2], [0]] if directed else [[1, 2], [0, 2], [0, 1]]
    offsets, neighbours = running_offsets([*map(len, rows)]), frozen(np.ravel(rows), np.uint32)
    return Adjacency(offsets, neighbours, frozen([False] * 3), directed)


@warm_up
def warm_building() -> None:
    from_edges(2, np.array([0]), np.array([1]), None, directed=False)


@kernel(inline=True)
def prefetch_row(neighbours: np.ndarray, start: int) -> None:
    """Start loading a row's first two cache lines, which hold most rows whole."""
    prefetch(neighbours, start)
    prefetch(neighbours, start + 16)


@kernel
def _make_sort_keys(ends: np.ndarray, directed: bool, keys: np.ndarray) -> None:
    for edge in range(len(keys)):
        source, target = ends[edge, 0], ends[edge, 1]
        first = source if directed else min(source, target)
        keys[edge] = np.uint64(first) << np.uint64(32) | np.uint64(source ^ target ^ first)


@kernel
def _merge_repeats(
    keys: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    own: np.ndarray,
    mirrored: np.ndarray,
    loops: np.ndarray,
) -> int:
    """Pack the distinct edges' targets over the keys already read, and count both their ends."""
    kept, previous = 0, ~np.uint64(0)
    for edge in range(len(keys)):
        key = keys[edge]
        if key != previous:
            source, target = np.uint32(key >> np.uint64(32)), np.uint32(key)
            targets[kept] = target
            own[source] += 1
            mirrored[target] += 1
            if source == target:
                loops[source] = True
            if len(weights):
                weights[kept] = weights[edge]
            kept, previous = kept + 1, key
        elif len(weights):
            weights[kept - 1] += weights[edge]
    return kept


@kernel
def _mirror(
    own: np.ndarray, n_edges: int, cursors: np.ndarray, neighbours: np.ndarray, weights: np.ndarray
) -> None:
    """Spread packed edges into both their rows. Going backwards, nothing unread is overwritten."""
    edge = n_edges
    for node in range(len(own) - 1, -1, -1):
        for _ in range(own[node]):
            edge -= 1
            prefetch(cursors, neighbours[max(edge - 2 * _LOOK_AHEAD, 0)])
            prefetch(neighbours, cursors[neighbours[max(edge - _LOOK_AHEAD, 0)]] - 1)
            other = neighbours[edge]
            here = there = cursors[node] - 1
            cursors[node] = here
            if other != node:
                there = cursors[other] - 1
                cursors[other] = there
            neighbours[here], neighbours[there] = other, node
            if len(weights):
                weights[here] = weights[there] = weights[edge]
