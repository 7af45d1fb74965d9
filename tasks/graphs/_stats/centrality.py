"""Closeness and betweenness: blocks of sources are searched apart, and their sums added."""

from numbers import Number
from operator import add
from typing import Any

import numpy as np

from shoal import pipeline
from shoal._errors import InputError, whole_number
from shoal.tasks._jit import frozen, warm_up
from shoal.tasks.graphs._stats import centrality_kernels as kernels
from shoal.tasks.graphs.adjacency import Adjacency, triangle
from shoal.tasks.graphs.graph import Outline
from shoal.tasks.graphs.search import Search
from shoal.tasks.graphs.source import Source

_ARCS_PER_BLOCK = 1 << 22
#: Each block's result has a value for every node, and a checkpoint keeps them all.
_MAX_BLOCKS = 1024


def choose_sources(graph: Outline, sources: Any, seed: int) -> np.ndarray:
    """Return ascending positions: of all nodes, of a sample, or of the ids given."""
    if sources is None:
        chosen = np.arange(graph.n_nodes)
    elif isinstance(sources, Number):
        size = min(whole_number("sources", sources, 2), graph.n_nodes)
        chosen = np.random.default_rng(seed).choice(graph.n_nodes, size, replace=False)
    elif len(chosen := graph.positions(sources, "sources")) < 2:
        raise InputError("sources needs at least two ids, since a source says nothing of itself.")
    return frozen(np.sort(chosen), np.uint32)


def blocks(name: str, graph: Outline, sources: np.ndarray, by_length: bool) -> list[np.ndarray]:
    """Cut the sources of "closeness" or "betweenness" into units of work."""
    width = kernels.WORD if name == "closeness" and not by_length else 1
    passes = max(
        _ARCS_PER_BLOCK // (int(graph.offsets[-1]) + graph.n_nodes + 1),
        1 + len(sources) // (width * _MAX_BLOCKS),
    )
    return np.split(sources, range(passes * width, len(sources), passes * width))


def sums(name: str, source: Source, blocks: Any, by_length: bool) -> pipeline.Job:
    """Return the Job of the totals over all the blocks."""
    search: Any = _distances if name == "closeness" else _dependencies
    if by_length:
        search = _distances_by_length if name == "closeness" else _dependencies_by_length
    uses = ["adjacency", "lengths"] if by_length else ["adjacency"]
    return source.over(search, blocks, uses, f"graphs_{name}").reduce(add)


def scaled(name: str, sources: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Return networkx's normalised values, with the sources standing for all other nodes."""
    others = np.maximum(len(sources) - np.bincount(sources, minlength=len(totals)), 1)
    if name == "betweenness":
        return totals / (others * max(len(totals) - 2, 1))
    reached, distance = totals.T
    return reached / np.where(distance > 0, distance, np.inf) * (reached / others)


def _distances(sources: np.ndarray, *, adjacency: Adjacency) -> np.ndarray:
    totals = np.zeros((adjacency.n_nodes, 2), np.int64)
    for first in range(0, len(sources), kernels.WORD):
        together = frozen(sources[first : first + kernels.WORD])
        kernels.add_distances(adjacency.offsets, adjacency.neighbours, together, totals)
    return totals


def _dependencies(sources: np.ndarray, *, adjacency: Adjacency) -> np.ndarray:
    totals = np.zeros(adjacency.n_nodes)
    kernels.add_dependencies(adjacency.offsets, adjacency.neighbours, frozen(sources), totals)
    return _counted(totals)


def _distances_by_length(sources: np.ndarray, *, adjacency: Adjacency, lengths: Any) -> np.ndarray:
    search, totals = Search(adjacency, lengths), np.zeros((adjacency.n_nodes, 2))
    for source in sources:
        search.by_lengths(source)
        is_reached = search.distances < np.inf
        is_reached[source] = False
        totals[:, 0] += is_reached
        totals[:, 1] += np.where(is_reached, search.distances, 0)
    return totals


def _dependencies_by_length(
    sources: np.ndarray, *, adjacency: Adjacency, lengths: Any
) -> np.ndarray:
    search, totals = Search(adjacency, lengths), np.zeros(adjacency.n_nodes)
    for source in sources:
        order = search.by_lengths(source)
        kernels.add_dependencies_by_length(*search.rows, search.distances, order, totals)
    return _counted(totals)


def _counted(totals: np.ndarray) -> np.ndarray:
    if not np.isfinite(totals).all():
        raise InputError(
            "Betweenness cannot be computed: two nodes have over 1e308 shortest paths between "
            "them, as in a large lattice. Closeness has no such limit."
        )
    return totals


@warm_up
def warm_closeness() -> None:
    _distances(np.zeros(1, np.uint32), adjacency=triangle())


@warm_up
def warm_betweenness() -> None:
    _dependencies(np.zeros(1, np.uint32), adjacency=triangle())


@warm_up
def warm_by_length() -> None:
    _dependencies_by_length(np.zeros(1, np.uint32), adjacency=triangle(), lengths=np.ones(6))
