"""Matrices, tables and other libraries' graphs in memory, as edges."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from shoal._errors import InputError
from shoal._imported import is_a
from shoal.tasks.graphs.edge_table import as_index, attribute_weights, from_table
from shoal.tasks.graphs.edges import Edges

_MAX_NODES = 2**31 - 1


def to_edges(
    source: Any, directed: bool | None, nodes: Iterable[Any] | None, weight: str | None
) -> tuple[Edges, bool]:
    """Return the edges of what `Graph` takes, and whether they are directed."""
    if has_attributes(source):
        if nodes is not None:
            raise InputError("A networkx or igraph graph has its own ids. Leave nodes out.")
        return _from_library(source, directed, weight)
    if not is_matrix(source):
        return from_table(_as_table(source), distinct_ids(nodes), weight), bool(directed)
    if weight is not None:
        raise InputError(f"A matrix has no {weight!r}: its entries are its only weights.")
    if isinstance(source, pd.DataFrame):
        nodes = source.index if nodes is None else nodes
        source = source if source.columns.equals(source.index) else source[source.index]
    return _from_matrix(source, distinct_ids(nodes), directed)


def has_attributes(source: object) -> bool:
    """Tell a graph of networkx or igraph."""
    return _is_networkx(source) or _is_igraph(source)


def _is_igraph(source: object) -> bool:
    return is_a(source, "igraph", "Graph")


def _is_networkx(source: object) -> bool:
    """Recognise a networkx graph without importing networkx, which shoal does not need."""
    return all(hasattr(source, name) for name in ("adj", "is_directed", "is_multigraph"))


def listed_ids(ids: Iterable[Any] | None, name: str) -> pd.Index | None:
    if ids is None:
        return None
    if isinstance(ids, str) or not isinstance(ids, Iterable):
        raise InputError(f"{name} must be a list of ids, not {ids!r}.")
    return as_index(ids).copy(deep=True)


def distinct_ids(nodes: Iterable[Any] | None, name: str = "nodes") -> pd.Index | None:
    if (index := listed_ids(nodes, name)) is not None and not index.is_unique:
        repeated = index[index.duplicated()].tolist()[0]
        raise InputError(f"{name} has the id {repeated!r} twice. Ids must be distinct.")
    return index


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
        kind = f"{type(source).__module__}.{type(source).__name__}".removeprefix("builtins.")
        raise InputError(
            "A graph must be a sparse matrix, a table of edges, or a graph of networkx or igraph, "
            f"not {kind}."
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


def _from_library(graph: Any, directed: bool | None, name: str | None) -> tuple[Edges, bool]:
    """Return the edges of a networkx or igraph graph. All must have an attribute that is named."""
    directed = graph.is_directed() if directed is None else directed
    ids, ends, given = (_of_igraph if _is_igraph(graph) else _of_networkx)(graph, name or "weight")
    if name is not None and None in given:
        edge = tuple(ids[ends[given.index(None)]].tolist())
        raise InputError(f"Edge {edge} has no attribute {name!r}.")
    weights = attribute_weights(given, zip(ids[ends[:, 0]], ids[ends[:, 1]], strict=True))
    if weights is None and _has_parallel_edges(graph):
        weights = np.ones(len(ends))  # Unlike a file's repeated rows, these are meant to count.
    if directed and not graph.is_directed():
        back = ends[:, 0] != ends[:, 1]
        ends = np.concatenate([ends, ends[back, ::-1]])
        weights = None if weights is None else np.concatenate([weights, weights[back]])
    return Edges(ids, ends[:, 0], ends[:, 1], weights), directed


def _has_parallel_edges(graph: Any) -> bool:
    if _is_igraph(graph):
        return bool(graph.has_multiple())
    keys = (keys for row in graph.adj.values() for keys in row.values())
    return graph.is_multigraph() and any(len(own) > 1 for own in keys)


def _of_networkx(graph: Any, name: str) -> tuple[pd.Index, np.ndarray, list[Any]]:
    position = {node: number for number, node in enumerate(graph)}
    edges = list(graph.edges(data=name))
    ends = np.fromiter((position[end] for edge in edges for end in edge[:2]), np.uint32)
    return as_index(position), ends.reshape(-1, 2), [edge[2] for edge in edges]


def _of_igraph(graph: Any, name: str) -> tuple[Any, np.ndarray, list[Any]]:
    ids = as_index(graph.vs["name"] if "name" in graph.vs.attributes() else range(graph.vcount()))
    if ids.hasnans or not ids.is_unique:
        odd = "no name" if ids.hasnans else f"another's name, {ids[ids.duplicated()].tolist()[0]!r}"
        raise InputError(
            f"A vertex has {odd}. Name each differently, or use their numbers as ids with "
            "del graph.vs['name']."
        )
    ends = np.fromiter(chain.from_iterable(graph.get_edgelist()), np.uint32).reshape(-1, 2)
    return ids, ends, graph.es[name] if name in graph.es.attributes() else [None] * len(ends)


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


def has_stored_zeros(source: Any) -> bool:
    """Tell a matrix with a 0 that SciPy's searches take for an edge of no length."""
    if isinstance(source, np.ma.MaskedArray) and is_matrix(source):
        rows, columns = (source == 0).filled(False).nonzero()
    elif sparse.issparse(source) and source.format not in ("dia", "bsr"):  # Those pad with zeros.
        entries = source.tocoo()
        rows, columns = (ends[entries.data == 0] for ends in (entries.row, entries.col))
    else:
        return False
    return bool((rows != columns).any())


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
