"""A graph with its user's ids, built once and reused."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from shoal._errors import InputError
from shoal.tasks._jit import frozen
from shoal.tasks.graphs.adjacency import Adjacency, from_edges, from_pairs, release_scratch
from shoal.tasks.graphs.edge_table import Edges, Pairs, as_index, attribute_weights, from_table

_MAX_NODES = 2**31 - 1


class Graph:
    """A graph, packed for shoal's kernels. It keeps no reference to its source.

    Parameters
    ----------
    source : sparse matrix, edge table or networkx graph
        A matrix is square, and each entry that is not zero is an arc from its row to its column.
        An edge table is a DataFrame, an array or a list of tuples, with a source, a target and
        perhaps a weight in each row. Repeated edges become one, with the sum of their weights.
    directed : bool, optional
        By default a table is undirected, a matrix is directed unless it is symmetric, and a
        networkx graph is what it says it is.
    nodes : iterable, optional
        The ids of a matrix's rows; or all of a table's nodes, in order, also those with no edge.

    Examples
    --------
    >>> Graph([("ann", "bo"), ("bo", "cy"), ("bo", "ann")])
    <Graph: 3 nodes, 2 edges>
    """

    def __init__(
        self, source: Any, *, directed: bool | None = None, nodes: Iterable[Any] | None = None
    ) -> None:
        if directed is not None:
            directed = true_or_false("directed", directed)
        if is_networkx(source):
            if nodes is not None:
                raise InputError("A networkx graph has its own ids. Leave nodes out.")
            directed = source.is_directed() if directed is None else directed
            edges = _from_networkx(source.to_directed(as_view=True) if directed else source)
        elif is_matrix(source):
            if isinstance(source, pd.DataFrame):
                nodes = source.index if nodes is None else nodes
                source = source if source.columns.equals(source.index) else source[source.index]
            edges, directed = _from_matrix(source, _distinct(nodes), directed)
        else:
            edges = from_table(_as_table(source), _distinct(nodes))
        self._pack(edges, bool(directed))

    @classmethod
    def _of(cls, edges: Edges | Pairs, directed: bool) -> "Graph":
        """Build from edges that a reader has already checked."""
        graph = cls.__new__(cls)
        graph._pack(edges, directed)
        return graph

    def _pack(self, edges: Edges | Pairs, directed: bool) -> None:
        self._nodes, size = edges.nodes.rename("node"), len(edges.nodes)
        build: Any = from_pairs if isinstance(edges, Pairs) else from_edges
        self._adjacency, self._weights = build(size, *edges[1:], directed=directed)
        release_scratch(self._adjacency)
        if self._weights is not None and not np.isfinite(self._weights).all():
            raise InputError("A repeated edge's weights add up to infinity. Scale them down.")

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Make the arrays read-only again, which older pickle protocols forget."""
        *arrays, directed = state["_adjacency"]
        offsets, neighbours, loops = map(frozen, arrays)
        self.__dict__.update(state, _adjacency=Adjacency(offsets, neighbours, loops, directed))

    @property
    def nodes(self) -> pd.Index:
        """The ids, in the order of every result."""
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
        ids[:-1], ids[-1] = self._nodes.to_numpy(object), padding
        return ids[checked_walks(walks, self.n_nodes)]

    def counts(self, walks: np.ndarray) -> pd.Series:
        """Return how often each node is in the walks. Starts count; padding does not.

        Parameters
        ----------
        walks : array
            What a job of walks on this graph computes.
        """
        visits = count_visits(checked_walks(walks, self.n_nodes), self.n_nodes)
        return pd.Series(visits, self._nodes, name="count")

    def _positions(self, ids: Iterable[Any], name: str) -> np.ndarray:
        """Return the positions of the distinct ids in the argument `name`."""
        index = _distinct(ids, name)
        assert index is not None
        positions = self._nodes.get_indexer(index)
        if (unknown := positions < 0).any():
            raise InputError(f"{name} has the id {index[unknown].tolist()[0]!r}, which is no node.")
        return positions

    def _chances(self, weighted: bool, purpose: str) -> np.ndarray | None:
        """Return the weights, if there are any to use, checked to serve as probabilities."""
        if not true_or_false("weighted", weighted) or self._weights is None:
            return None
        if self._weights.min(initial=0) < 0:
            arc = self._weights.argmin()
            source = np.searchsorted(self._adjacency.offsets, arc, side="right") - 1
            edge = tuple(self._nodes[np.array([source, self._adjacency.neighbours[arc]])].tolist())
            raise InputError(
                f"Edge {edge} has the weight {self._weights[arc]:g}, but {purpose} cannot use "
                "negative weights. Ignore all weights with weighted=False (--unweighted)."
            )
        return self._weights

    def __repr__(self) -> str:
        links = "arcs" if self.directed else "edges"
        weighted = "" if self._weights is None else ", weighted"
        return f"<Graph: {self.n_nodes:,} nodes, {self.n_edges:,} {links}{weighted}>"


def as_graph(source: Any) -> Graph:
    """Return a graph, building it if need be."""
    return source if isinstance(source, Graph) else Graph(source)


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


def is_networkx(source: object) -> bool:
    """Recognise a networkx graph without importing networkx, which shoal does not need."""
    return all(hasattr(source, name) for name in ("adj", "is_directed", "is_multigraph"))


def _distinct(nodes: Iterable[Any] | None, name: str = "nodes") -> pd.Index | None:
    if nodes is None:
        return None
    if isinstance(nodes, str) or not isinstance(nodes, Iterable):
        raise InputError(f"{name} must be a list of ids, not {nodes!r}.")
    index = as_index(nodes)
    if not index.is_unique:
        repeated = index[index.duplicated()].tolist()[0]
        raise InputError(f"{name} has the id {repeated!r} twice. Ids must be distinct.")
    return index.copy(deep=True)


def is_matrix(source: Any) -> bool:
    """Tell a dense adjacency matrix from a table of edges, where the shape allows it."""
    if sparse.issparse(source):
        return True
    if isinstance(source, pd.DataFrame):
        square = 0 < len(source) == source.shape[1] and set(source.index) == set(source.columns)
        return square and (len(source) > 3 or not isinstance(source.columns, pd.RangeIndex))
    if isinstance(source, np.ndarray):
        square = source.ndim == 2 and source.shape[0] == source.shape[1]
    else:
        square = isinstance(source, list) and len(source) > 0
        square = square and all(isinstance(row, list) and len(row) == len(source) for row in source)
    if not square or np.asarray(source).dtype.kind not in "biuf":
        return False
    if len(source) in (2, 3):
        raise InputError(
            f"A {len(source)} x {len(source)} array may be a matrix or a table of edges. Pass "
            "scipy.sparse.csr_array(array) for a matrix, or a list of tuples for edges."
        )
    return True


def _as_table(source: Any) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        return source
    if isinstance(source, str | os.PathLike):
        raise InputError(f"A path is not a graph. Use graphs.read({os.fspath(source)!r}).")
    if isinstance(source, np.ndarray):
        if source.ndim != 2 or source.shape[1] not in (2, 3):
            raise InputError(
                f"An array of shape {source.shape} is neither a square matrix nor a table of "
                "edges, which has 2 or 3 columns. Transpose it if each column is an edge."
            )
        return pd.DataFrame(source, copy=False)
    if not isinstance(source, list | tuple | Iterator):
        raise InputError(
            "A graph must be a sparse matrix, a table of edges or a networkx graph, "
            f"not {type(source).__name__}."
        )
    rows = list(source)
    for number, row in enumerate(rows):
        if not isinstance(row, tuple | list) or len(row) not in (2, 3) or len(row) != len(rows[0]):
            raise InputError(
                f"Edge {number} is {row!r:.60}. Edges must all be (source, target), "
                "or all be (source, target, weight)."
            )
    if not rows:
        return pd.DataFrame(np.empty((0, 2), np.int64))
    columns = {place: as_index(row[place] for row in rows) for place in range(len(rows[0]))}
    return pd.DataFrame(columns, columns=pd.RangeIndex(len(columns)))


def _from_networkx(graph: Any) -> Edges:
    position = {node: number for number, node in enumerate(graph)}
    edges = list(graph.edges(data="weight"))
    sources = np.fromiter((position[edge[0]] for edge in edges), np.uint32, len(edges))
    targets = np.fromiter((position[edge[1]] for edge in edges), np.uint32, len(edges))
    weights = attribute_weights([edge[2] for edge in edges], (edge[:2] for edge in edges))
    return Edges(as_index(position), sources, targets, weights)


def _from_matrix(source: Any, nodes: pd.Index | None, directed: bool | None) -> tuple[Edges, bool]:
    """Return the matrix's edges, and whether they are directed."""
    source = source if sparse.issparse(source) else dense(source)
    size = source.shape[0]
    if source.shape != (size, size) or size > _MAX_NODES:
        raise InputError(
            f"An adjacency matrix must be square, with fewer than 2**31 rows, not {source.shape}."
        )
    if nodes is not None and len(nodes) != size:
        raise InputError(f"nodes has {len(nodes)} ids, but the matrix has {size} rows.")
    matrix = checked_matrix(source, "The adjacency matrix")
    symmetric = not directed and _is_symmetric(matrix)
    entries = sparse.triu(matrix) if symmetric else matrix.tocoo()
    plain = (entries.data == 1).all()
    nodes = pd.RangeIndex(size) if nodes is None else nodes
    edges = Edges(nodes, entries.row, entries.col, None if plain else entries.data)
    return edges, not symmetric if directed is None else directed


def dense(matrix: Any) -> np.ndarray:
    """Return a matrix as a plain array. A masked entry is no edge, as in SciPy."""
    return np.asarray(matrix.filled(0) if isinstance(matrix, np.ma.MaskedArray) else matrix)


def checked_matrix(source: Any, name: str) -> sparse.csr_array:
    """Return a copy as sorted float64 rows, without repeats or zeros, and with valid indices."""
    if source.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {source.dtype}.")
    try:
        if hasattr(source, "check_format"):  # SciPy's own conversions trust the indices.
            source = source.copy()
            source.check_format(full_check=True)
        elif sparse.issparse(source):
            entries = source.tocoo()
            source = sparse.coo_array((entries.data, (entries.row, entries.col)), entries.shape)
        else:
            source = np.asarray(source, np.float64)
        matrix = sparse.csr_array(source.astype(np.float64, copy=False))
    except ValueError as error:
        raise InputError(f"{name} is damaged: {error}.") from None
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if not (finite := np.isfinite(matrix.data)).all():
        entries, place = matrix.tocoo(), finite.argmin()
        raise InputError(
            f"{name} has {entries.data[place]} in row {entries.row[place]}, column "
            f"{entries.col[place]}. Weights must be finite numbers."
        )
    return matrix


def _is_symmetric(matrix: sparse.csr_array) -> bool:
    """Overlook rounding, which must not turn a matrix of similarities into a directed graph."""
    mirror = matrix.T.tocsr()
    return (
        np.array_equal(matrix.indptr, mirror.indptr)
        and np.array_equal(matrix.indices, mirror.indices)
        and np.allclose(matrix.data, mirror.data, rtol=1e-6, atol=0)
    )
