"""A graph with its user's ids, built once and reused."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from shoal._errors import InputError
from shoal.tasks._jit import frozen
from shoal.tasks.graphs.adjacency import Adjacency, from_pairs, pairs_of, release_scratch
from shoal.tasks.graphs.edges import Edges, Ids, Pairs, node_index

if TYPE_CHECKING:
    import pandas as pd
    from scipy import sparse

#: The ids at an edge's ends, and its weight.
Edge = tuple[tuple[Any, Any], float]


class Outline(NamedTuple):
    """What the driver knows of a graph: enough to plan its work, and to label the results."""

    ids: Ids
    offsets: np.ndarray
    n_edges: int
    directed: bool
    #: The lightest edge, if its weight is below 0.
    negative: Edge | None
    #: The shortest edge that is no loop, if the graph has weights.
    shortest: Edge | None
    #: Whether it is from a matrix with stored zeros, which were taken for no edge.
    dropped_zeros: bool

    @property
    def n_nodes(self) -> int:
        return len(self.ids)

    def positions(self, ids: Iterable[Any], name: str) -> np.ndarray:
        """Return the positions of the distinct ids in the argument `name`."""
        from shoal.tasks.graphs.convert import distinct_ids
        from shoal.tasks.graphs.edge_table import find_nodes

        index = distinct_ids(ids, name)
        assert index is not None
        positions = find_nodes(index, node_index(self.ids))
        if (unknown := positions < 0).any():
            raise InputError(f"{name} has the id {index[unknown].tolist()[0]!r}, which is no node.")
        return positions

    def check_chances(self, purpose: str) -> None:
        """Refuse weights that cannot serve as probabilities."""
        if self.negative:
            raise InputError(
                f"Edge {self.negative[0]} has the weight {self.negative[1]:g}, but {purpose} "
                "cannot use negative weights. Ignore all weights with weighted=False "
                "(--unweighted)."
            )


class Graph:
    """A graph, packed for shoal's kernels. It keeps no reference to its source.

    Parameters
    ----------
    source : sparse matrix, edge table, or graph of networkx or igraph
        A matrix is square, and each entry that is not zero or masked is an arc from its row to its
        column. An edge table is a DataFrame, an array or a list of tuples, with a source, a target
        and perhaps a weight in each row. Its nodes are in ascending order. An igraph graph's ids
        are its vertices' ``name``, if they have one. Weights must be finite. Repeated edges become
        one with the sum of their weights, as do an undirected edge's two directions in a table.
        Without weights they count once, except for the parallel edges of networkx and igraph.
        A dense 2 x 2 or 3 x 3 array is refused, because it may be a matrix or a table.
    directed : bool, optional
        By default a table is undirected, a matrix is directed unless it is symmetric to a relative
        1e-6, and another library's graph is what it says it is.
    nodes : iterable, optional
        The ids of a matrix's rows; or all of a table's nodes, in order, also those with no edge.
    weight : str, optional
        The column or attribute that holds the weights. By default it is the one named ``weight``,
        or else a table's third column, if that is its last, holds numbers and is not named as a
        time. Durations are taken in seconds.

    Examples
    --------
    >>> Graph([("ann", "bo"), ("bo", "cy"), ("bo", "ann")])
    <Graph: 3 nodes, 2 edges>
    """

    #: The least weight among each arc's repeats, in a graph that had any.
    _lightest: np.ndarray | None = None
    _dropped_zeros = False

    def __init__(
        self,
        source: Any,
        *,
        directed: bool | None = None,
        nodes: Iterable[Any] | None = None,
        weight: str | None = None,
    ) -> None:
        from shoal.tasks.graphs.convert import has_stored_zeros, to_edges

        if directed is not None:
            directed = true_or_false("directed", directed)
        edges, directed = to_edges(source, directed, nodes, name_or_none("weight", weight))
        self._pack(edges, bool(directed))
        if has_stored_zeros(source):
            self._dropped_zeros = True

    @classmethod
    def _of(cls, edges: Edges | Pairs, directed: bool) -> Graph:
        """Build from edges that a reader has already checked."""
        graph = cls.__new__(cls)
        graph._pack(edges, directed)
        return graph

    def _pack(self, edges: Edges | Pairs, directed: bool) -> None:
        ids, size = edges.nodes, len(edges.nodes)
        self._nodes = ids if isinstance(ids, np.ndarray) else ids.rename("node")
        pairs = edges.pairs if isinstance(edges, Pairs) else pairs_of(edges.sources, edges.targets)
        self._adjacency, self._weights, lightest = from_pairs(
            size, pairs, edges.weights, directed=directed, with_lightest=True
        )
        if lightest is not None:
            self._lightest = lightest
        release_scratch(self._adjacency)
        if self._weights is not None and not np.isfinite(self._weights).all():
            raise InputError("A repeated edge's weights add up to infinity. Scale them down.")

    def __getstate__(self) -> dict[str, Any]:
        """A digest must not depend on whether `nodes` has been looked at."""
        return vars(self) | {"_nodes": self.nodes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Make the arrays read-only again, which older pickle protocols forget."""
        *arrays, directed = state["_adjacency"]
        offsets, neighbours, loops = map(frozen, arrays)
        self.__dict__.update(state, _adjacency=Adjacency(offsets, neighbours, loops, directed))

    @property
    def nodes(self) -> pd.Index:
        """The ids, in the order of every result."""
        self._nodes = node_index(self._nodes)
        return self._nodes

    @property
    def n_nodes(self) -> int:
        """The number of nodes."""
        return len(self._nodes)

    @property
    def n_edges(self) -> int:
        """The number of distinct edges, or of arcs if the graph is directed, loops aside."""
        n_arcs = len(self._adjacency.neighbours) - int(np.count_nonzero(self._adjacency.loops))
        return n_arcs if self.directed else n_arcs // 2

    @property
    def directed(self) -> bool:
        """Whether edges have a direction."""
        return self._adjacency.directed

    def to_scipy(self) -> sparse.csr_array:
        """Return a new matrix of the weights, or of ones, with loops on its diagonal."""
        return self._adjacency.to_scipy(self._weights)

    def labels(self, walks: np.ndarray, padding: Any = "") -> np.ndarray:
        """Return walks as an array of the nodes' ids.

        Parameters
        ----------
        walks : array
            What a job of walks on this graph computes.
        padding : object
            What stands after a dead end.
        """
        ids = np.empty(self.n_nodes + 1, object)
        ids[:-1], ids[-1] = self.nodes.to_numpy(object), padding
        return ids[checked_walks(walks, self.n_nodes)]

    def counts(self, walks: np.ndarray) -> pd.Series:
        """Return how often each node is in the walks. Starts count; padding does not.

        Parameters
        ----------
        walks : array
            What a job of walks on this graph computes.
        """
        import pandas as pd

        visits = count_visits(checked_walks(walks, self.n_nodes), self.n_nodes)
        return pd.Series(visits, self.nodes, name="count")

    @property
    def _lengths(self) -> np.ndarray:
        """The weights as lengths. A path takes the shortest of repeated edges, and no loop."""
        lengths, rows = self._weights if self._lightest is None else self._lightest, self._adjacency
        lengths = np.ones(len(rows.neighbours)) if lengths is None else lengths
        if rows.loops.any():
            return np.where(rows.sources() == rows.neighbours, np.inf, lengths)
        return lengths

    def _outline(self) -> Outline:
        negative = shortest = None
        if self._weights is not None and len(self._weights):
            shortest = lightest = self._least(self._weights)
            negative = lightest if lightest[1] < 0 else None
            (source, target), _ = lightest
            if self._lightest is not None or source == target:
                shortest = self._least(self._lengths)
        shape = self._nodes, self._adjacency.offsets, self.n_edges, self.directed
        return Outline(*shape, negative, shortest, self._dropped_zeros)

    def _least(self, weights: np.ndarray) -> Edge:
        (offsets, neighbours, *_), arc = self._adjacency, weights.argmin()
        ends = np.array([np.searchsorted(offsets, arc, side="right") - 1, neighbours[arc]])
        source, target = self._nodes[ends].tolist()
        return (source, target), float(weights[arc])

    def __repr__(self) -> str:
        links = "arcs" if self.directed else "edges"
        weighted = "" if self._weights is None else ", weighted"
        return f"<Graph: {self.n_nodes:,} nodes, {self.n_edges:,} {links}{weighted}>"


def checked_walks(walks: Any, n_nodes: int) -> np.ndarray:
    """Return an array of positions and padding, or refuse it."""
    steps = np.asarray(walks) if isinstance(walks, np.ndarray | list | tuple) else None
    if steps is None or steps.dtype.kind not in "iu":
        raise InputError("walks must be the array of positions that a job of walks computes.")
    if steps.size and not -1 <= steps.min() <= steps.max() < n_nodes:
        raise InputError(
            f"The walks hold positions from {steps.min()} to {steps.max()}, but the graph has "
            f"{n_nodes:,} nodes. Use the graph that they were made on."
        )
    return steps


def count_visits(walks: np.ndarray, n_nodes: int) -> np.ndarray:
    """Count each position in checked walks."""
    visits = np.zeros(n_nodes + 1, np.int64)  # The padding, -1, lands in the spare last slot.
    np.add.at(visits, walks.ravel(), 1)
    return visits[:-1]


def true_or_false(name: str, value: object) -> bool:
    """Return the argument `name` as a bool, or refuse it."""
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def name_or_none(argument: str, value: object) -> str | None:
    """Return an argument that names a column or an attribute of the edges, or refuse it."""
    if value is not None and not isinstance(value, str):
        raise InputError(
            f"{argument} must name an attribute of the edges, such as 'weight', not {value!r:.60}."
        )
    return value
