"""Many small graphs, packed into a few arrays."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from shoal._errors import InputError
from shoal.tasks._jit import frozen
from shoal.tasks.graphs.adjacency import from_edges, running_offsets
from shoal.tasks.graphs.convert import checked_matrix, dense
from shoal.tasks.graphs.edge_table import as_index

_FORM = "((adjacency matrix, node features, {(u, v): [edge labels]}), target)"
_GROUPS = (list, tuple, set, frozenset)

# A block closes at whichever limit it meets first.
_BLOCK_GRAPHS = 1 << 13
_BLOCK_ARCS = 1 << 20


class Packed(NamedTuple):
    """The graphs as one block-diagonal matrix. Graph g has offsets[g] to offsets[g + 1] of each."""

    node_offsets: np.ndarray
    arc_offsets: np.ndarray
    #: The matrix's entries, in the order of their graphs. `weights` is None if all are 1.
    rows: np.ndarray
    columns: np.ndarray
    weights: np.ndarray | None
    label_offsets: np.ndarray
    edge_labels: np.ndarray
    #: float64: a number or a row for each graph.
    targets: np.ndarray | None
    #: A label or a row of labels for each node.
    node_labels: np.ndarray | None = None


class CollectionOutline(NamedTuple):
    """What the driver knows of a collection: enough to plan its work, and to label the results."""

    names: pd.Index
    n_nodes: int
    blocks: list[tuple[int, int]]
    has_node_labels: bool
    has_edge_labels: bool
    targets: np.ndarray | None
    target_names: pd.Index | None


class GraphCollection:
    """Many small graphs with their edge labels and targets, packed as one batch.

    Parameters
    ----------
    graphs : iterable
        Each item is ``((adjacency, node_features, edge_labels), target)``, or the triple alone.
        `adjacency` is a square matrix, dense or sparse. `edge_labels` maps ``(u, v)`` to a label
        or a list of labels, or is None. A target is a number or a vector.
    targets : array or DataFrame, optional
        A number or a row for each graph, where the items are triples. A DataFrame's columns
        name the targets.

    Examples
    --------
    >>> bond = [[0, 1], [1, 0]]
    >>> GraphCollection([((bond, None, {(0, 1): ["single"]}), [0.5, 2.0])])
    <GraphCollection: 1 graphs, 2 nodes, 1 edges>
    """

    def __init__(self, graphs: Iterable[Any], targets: Any = None) -> None:
        matrices, labels, own_targets = _take_apart(graphs)
        if own_targets and targets is not None:
            raise InputError("The graphs have their own targets. Leave targets out.")
        names = targets.columns if isinstance(targets, pd.DataFrame) else None
        sizes, places, values = zip(*matrices, strict=True)
        n_arcs = np.array([*map(len, places)])
        node_offsets, arc_offsets = running_offsets(sizes), running_offsets(n_arcs)
        rows, columns = np.divmod(np.concatenate(places), np.repeat(sizes, n_arcs))
        shifts = node_offsets[:-1].repeat(n_arcs)
        weights = np.concatenate(values, dtype=np.float64)
        if not (finite := np.isfinite(weights)).all():
            number = np.searchsorted(arc_offsets, finite.argmin(), side="right") - 1
            raise InputError(f"Graph {number}'s matrix has NaN or infinity. Use 0 for no edge.")
        packed = Packed(
            node_offsets,
            arc_offsets,
            frozen(rows + shifts, np.uint32),
            frozen(columns + shifts, np.uint32),
            None if (weights == 1).all() else frozen(weights),
            running_offsets([*map(len, labels)]),
            frozen(as_index(chain.from_iterable(labels)).to_numpy()),
            _stack_targets(own_targets or targets, len(sizes)),
        )
        self._packed, self._target_names, self._directed = packed, names, False
        self._names = pd.RangeIndex(len(sizes))

    @classmethod
    def _of(cls, packed: Packed, directed: bool, names: pd.Index) -> "GraphCollection":
        """Build from arrays that a reader has already checked."""
        collection = cls.__new__(cls)
        collection._packed, collection._target_names, collection._directed = packed, None, directed
        collection._names = names
        return collection

    def _set_targets(self, targets: pd.DataFrame | None) -> None:
        """Replace the targets of a collection that is still being read."""
        self._packed = self._packed._replace(targets=_stack_targets(targets, len(self)))
        self._target_names = None if targets is None else targets.columns

    def _outline(self) -> CollectionOutline:
        packed = self._packed
        labels = packed.node_labels is not None, len(packed.edge_labels) > 0
        return CollectionOutline(
            self.names, self.n_nodes, _blocks(packed), *labels, packed.targets, self._target_names
        )

    def __len__(self) -> int:
        return len(self._packed.node_offsets) - 1

    @property
    def names(self) -> pd.Index:
        """The graphs' titles or ids in their file, or else their positions."""
        return self._names.rename("graph")

    @property
    def n_nodes(self) -> int:
        """The number of nodes in all the graphs."""
        return int(self._packed.node_offsets[-1])

    @property
    def n_edges(self) -> int:
        """The number of linked pairs of nodes, or of arcs if read as directed, loops aside."""
        if self._directed:
            return len(self._packed.rows)
        links = abs(self.to_scipy())
        return int(sparse.triu(links + links.T, k=1).nnz)

    def to_scipy(self) -> sparse.csr_array:
        """Return a new block-diagonal matrix of all the graphs, in their order."""
        packed = self._packed
        weights = np.ones(len(packed.rows)) if packed.weights is None else packed.weights
        return sparse.csr_array((weights, (packed.rows, packed.columns)), (self.n_nodes,) * 2)

    def __repr__(self) -> str:
        links = f"{self.n_edges:,} {'arcs' if self._directed else 'edges'}"
        return f"<GraphCollection: {len(self):,} graphs, {self.n_nodes:,} nodes, {links}>"


def check_exact(targets: Iterable[Any], where: str) -> None:
    """Refuse an integer that would be rounded, since targets are kept as float64."""
    for target in targets:
        if isinstance(target, Integral) and float(target) != int(target):
            raise InputError(
                f"{where} has the integer {target}, which a target cannot hold exactly. If it is "
                "an id, leave it out."
            )


def joined(parts: Sequence[GraphCollection]) -> GraphCollection:
    """Return collections as one. Either all have a kind of label or the same targets, or none."""
    if len(parts) == 1:
        return parts[0]
    packs, firsts = [x._packed for x in parts], running_offsets([x.n_nodes for x in parts])
    if firsts[-1] >= 2**31:
        raise InputError(f"The graphs have {firsts[-1]:,} nodes in all, and the limit is 2**31.")

    def offsets(field: str) -> np.ndarray:
        return running_offsets(np.concatenate([np.diff(getattr(x, field)) for x in packs]))

    def positions(field: str) -> np.ndarray:
        shifts = firsts.astype(np.uint32)
        return frozen(np.concatenate([getattr(x, field) + shifts[n] for n, x in enumerate(packs)]))

    def values(field: str) -> Any:
        own = [getattr(x, field) for x in packs]
        return None if own[0] is None else frozen(np.concatenate(own))

    weights = None
    if any(x.weights is not None for x in packs):
        each = [np.ones(len(x.rows)) if x.weights is None else x.weights for x in packs]
        weights = frozen(np.concatenate(each))
    packed = Packed(
        node_offsets=offsets("node_offsets"),
        arc_offsets=offsets("arc_offsets"),
        rows=positions("rows"),
        columns=positions("columns"),
        weights=weights,
        label_offsets=offsets("label_offsets"),
        edge_labels=values("edge_labels"),
        targets=values("targets"),
        node_labels=values("node_labels"),
    )
    names = parts[0]._names.append([x._names for x in parts[1:]])
    whole = GraphCollection._of(packed, any(x._directed for x in parts), names)
    whole._target_names = parts[0]._target_names
    return whole


def pack_arcs(node_offsets: np.ndarray, ends: np.ndarray, *, directed: bool) -> Packed:
    """Pack rows of two checked positions, without loops or repeats, labels or targets."""
    sources, targets = ends[ends[:, 0] != ends[:, 1]].T
    adjacency, _ = from_edges(node_offsets[-1], sources, targets, None, directed=directed)
    arcs = frozen(adjacency.offsets[node_offsets]), frozen(adjacency.sources())
    no_labels = frozen(np.zeros_like(node_offsets)), frozen([], np.int64)
    return Packed(node_offsets, *arcs, adjacency.neighbours, None, *no_labels, None)


def _blocks(packed: Packed) -> list[tuple[int, int]]:
    """Return the first and the end of each run of graphs that makes a unit of work."""
    found, start, n_graphs = [], 0, len(packed.arc_offsets) - 1
    while start < n_graphs:
        full = int(np.searchsorted(packed.arc_offsets, packed.arc_offsets[start] + _BLOCK_ARCS))
        found.append((start, min(full, start + _BLOCK_GRAPHS, n_graphs)))
        start = found[-1][1]
    return found


def _take_apart(graphs: Any) -> tuple[list[Any], list[list[Any]], list[Any]]:
    """Return each graph's entries, its labels and, if the items have them, its target."""
    if not isinstance(graphs, Iterable):  # A data set may offer only a length and indexing.
        if not (hasattr(graphs, "__len__") and hasattr(graphs, "__getitem__")):
            raise InputError(f"graphs must be a list of {_FORM}, not {type(graphs).__name__}.")
        graphs = map(graphs.__getitem__, range(len(graphs)))
    matrices, labels, targets = [], [], []
    for number, item in enumerate(graphs):
        if isinstance(item, tuple | list) and len(item) == 2:
            item, target = item
            targets.append(target)
        if not isinstance(item, tuple | list) or len(item) != 3:
            raise InputError(
                f"Item {number} of the collection is not {_FORM}. "
                "For one graph from a list of edges, use graphs.Graph(edges)."
            )
        if len(targets) not in (0, number + 1):
            raise InputError(f"Of graphs 0 and {number}, only one has a target. Give all or none.")
        matrices.append(_entries(item[0], number))
        labels.append(_labels(item[2], number))
    if not matrices:
        raise InputError("The collection has no graphs.")
    return matrices, labels, targets


def _entries(matrix: Any, number: int) -> tuple[int, np.ndarray, np.ndarray]:
    """Return a matrix's size, and the flat places and the values of its entries."""
    is_sparse = type(matrix) is not np.ndarray and sparse.issparse(matrix)
    if not is_sparse:
        try:
            matrix = dense(matrix)
        except ValueError:
            raise InputError(f"The rows of graph {number}'s matrix differ in length.") from None
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.dtype.kind not in "biuf":
        raise InputError(
            f"Graph {number} needs a square matrix of numbers, not {matrix.dtype} of shape "
            f"{matrix.shape}. For one graph from a list of edges, use graphs.Graph(edges)."
        )
    if is_sparse:
        entries = checked_matrix(matrix, f"Graph {number}'s matrix").tocoo()
        size = matrix.shape[0]
        return size, entries.row.astype(np.int64) * size + entries.col, entries.data
    flat = matrix.ravel()
    places = flat.astype(bool).nonzero()[0]  # Several times faster than on numbers in rows.
    return len(matrix), places, flat[places]


def _labels(by_edge: Any, number: int) -> list[Any]:
    if by_edge is None:
        return []
    if not isinstance(by_edge, Mapping):
        raise InputError(
            f"Graph {number}'s edge labels must be {{(u, v): [labels]}} or None, "
            f"not {type(by_edge).__name__}."
        )
    labels: list[Any] = []
    for given in by_edge.values():
        if isinstance(given, _GROUPS):
            labels += given
        elif isinstance(given, np.ndarray):
            labels += given.ravel().tolist()
        else:
            labels.append(given)
    try:
        hash(tuple(labels))
    except TypeError as error:
        raise InputError(f"Graph {number}'s edge labels must be plain values ({error}).") from None
    return labels


def _stack_targets(targets: Any, n_graphs: int) -> np.ndarray | None:
    if targets is None:
        return None
    if np.ma.isMaskedArray(targets):
        targets = list(targets)
    try:
        stacked = np.array(_unmasked(targets) if isinstance(targets, list) else targets, np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        for number, target in enumerate(targets if isinstance(targets, list) else []):
            if np.shape(target) != np.shape(targets[0]):
                raise InputError(
                    f"Graph {number}'s target has the shape {np.shape(target)}, "
                    f"but graph 0's has {np.shape(targets[0])}."
                ) from None
        raise InputError(f"The targets must be numbers ({error}).") from None
    if stacked.ndim not in (1, 2):
        raise InputError("Each graph's target must be a number or a vector.")
    if len(stacked) != n_graphs:
        raise InputError(
            f"There are {n_graphs:,} graphs but {len(stacked):,} targets. Each graph needs one."
        )
    if (large := np.abs(stacked) >= 2**53).any():
        given = targets.astype(object) if isinstance(targets, pd.DataFrame) else targets
        check_exact(np.array(given, object)[large], "targets")
    return frozen(stacked)


def _unmasked(targets: list[Any]) -> list[Any]:
    return [np.ma.filled(x.astype(float), np.nan) if np.ma.is_masked(x) else x for x in targets]
