"""Closeness and betweenness: blocks of sources are searched apart, and their sums added."""

from functools import partial
from numbers import Number
from operator import add
from typing import Any

import numpy as np

from shoal import pipeline
from shoal._errors import InputError, whole_number
from shoal.tasks._jit import frozen
from shoal.tasks.graphs._stats import centrality_kernels as kernels
from shoal.tasks.graphs.adjacency import Adjacency
from shoal.tasks.graphs.graph import Graph

_ARCS_PER_BLOCK = 1 << 22
#: Each block's result has a value for every node, and a checkpoint keeps them all.
_MAX_BLOCKS = 1024


def choose_sources(graph: Graph, sources: Any, seed: int) -> np.ndarray:
    """Return ascending positions: of all nodes, of a sample, or of the ids given."""
    seed = whole_number("seed", seed)
    if sources is None:
        chosen = np.arange(graph.n_nodes)
    elif isinstance(sources, Number):
        size = min(whole_number("sources", sources, 2), graph.n_nodes)
        chosen = np.random.default_rng(seed).choice(graph.n_nodes, size, replace=False)
    elif len(chosen := graph._positions(sources, "sources")) < 2:
        raise InputError("sources needs at least two ids, since a source says nothing of itself.")
    return frozen(np.sort(chosen), np.uint32)


def closeness(adjacency: Adjacency, sources: np.ndarray) -> pipeline.Job:
    """Return the Job of networkx's closeness, with the sources standing for all other nodes."""
    sums = _summed(_distances, adjacency, sources, kernels.WORD, "graphs_closeness")
    return sums.then(partial(_scale_distances, sources))


def betweenness(adjacency: Adjacency, sources: np.ndarray) -> pipeline.Job:
    """Return the Job of networkx's normalised betweenness, estimated in the same way."""
    sums = _summed(_dependencies, adjacency, sources, 1, "graphs_betweenness")
    return sums.then(partial(_scale_dependencies, sources))


def _summed(
    function: Any, adjacency: Adjacency, sources: np.ndarray, width: int, name: str
) -> pipeline.Job:
    passes = max(
        _ARCS_PER_BLOCK // (len(adjacency.neighbours) + adjacency.n_nodes + 1),
        1 + len(sources) // (width * _MAX_BLOCKS),
    )
    blocks = np.split(sources, range(passes * width, len(sources), passes * width))
    shared = {"adjacency": adjacency}
    return pipeline.map(function, blocks, shared=shared, name=name, releases_gil=True).reduce(add)


def _distances(sources: np.ndarray, *, adjacency: Adjacency) -> np.ndarray:
    totals = np.zeros((adjacency.n_nodes, 2), np.int64)
    for first in range(0, len(sources), kernels.WORD):
        together = frozen(sources[first : first + kernels.WORD])
        kernels.add_distances(adjacency.offsets, adjacency.neighbours, together, totals)
    return totals


def _dependencies(sources: np.ndarray, *, adjacency: Adjacency) -> np.ndarray:
    totals = np.zeros(adjacency.n_nodes)
    kernels.add_dependencies(adjacency.offsets, adjacency.neighbours, frozen(sources), totals)
    if not np.isfinite(totals).all():
        raise InputError(
            "Betweenness cannot be computed: two nodes have over 1e308 shortest paths between "
            "them, as in a large lattice. Closeness has no such limit."
        )
    return totals


def _other_sources(sources: np.ndarray, n_nodes: int) -> np.ndarray:
    return np.maximum(len(sources) - np.bincount(sources, minlength=n_nodes), 1)


def _scale_distances(sources: np.ndarray, totals: np.ndarray) -> np.ndarray:
    reached, distance = totals.T
    return reached / np.maximum(distance, 1) * (reached / _other_sources(sources, len(totals)))


def _scale_dependencies(sources: np.ndarray, totals: np.ndarray) -> np.ndarray:
    return totals / (_other_sources(sources, len(totals)) * max(len(totals) - 2, 1))
