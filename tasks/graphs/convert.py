"""Matrices, tables and networkx graphs in memory, as edges."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from shoal._errors import InputError
from shoal.tasks.graphs.edge_table import as_index, attribute_weights, from_table
from shoal.tasks.graphs.edges import Edges

_MAX_NODES = 2**31 - 1


def to_edges(source: Any, directed: bool | None, nodes: Iterable[Any] | None) -> tuple[Edges, bool]:
    """Return the edges of what `Graph` takes, and whether they are directed."""
    if _is_networkx(source):
        if nodes is not None:
            raise InputError("A networkx graph has its own ids. Leave nodes out.")
        directed = source.is_directed() if directed is None else directed
        return _from_networkx(source.to_directed(as_view=True) if directed else source), directed
    if not is_matrix(source):
        return from_table(_as_table(source), distinct_ids(nodes)), bool(directed)
    if isinstance(source, pd.DataFrame):
        nodes = source.index if nodes is None else nodes
        source = source if source.columns.equals(source.index) else source[source.index]
    return _from_matrix(source, distinct_ids(nodes), directed)


def _is_networkx(source: object) -> bool:
    """Recognise a networkx graph without importing networkx, which shoal does not need."""
    return all(hasattr(source, name) for name in ("adj", "is_directed", "is_multigraph"))


def distinct_ids(nodes: Iterable[Any] | None, name: str = "nodes") -> pd.Index | None:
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
