"""Weighted shortest paths by shoal and igraph, which has no threads to turn on for them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks._graphs_common import NODES, Race, load_matrix, save_graph

SOURCES = list(range(0, NODES, NODES // 64))[:64]


def ours(folder: Path) -> Callable[[], Any]:
    from shoal.tasks import graphs

    graph = graphs.Graph(load_matrix(folder, weighted=True))
    return lambda: graphs.shortest_paths(graph, SOURCES, lengths="weight").compute().lengths.values


def igraph(folder: Path) -> Callable[[], Any]:
    import igraph

    graph = igraph.Graph(NODES, np.load(folder / "edges.npy").tolist())
    graph.es["weight"] = np.load(folder / "weights.npy").tolist()
    return lambda: graph.distances(SOURCES, weights="weight")


def _check(ours: np.ndarray, peers: dict[str, Any], folder: Path) -> str:
    assert np.array_equal(ours, peers["igraph"])
    return "Every length is equal, to the last bit."


race = Race(
    f"Graphs: weighted paths from {len(SOURCES)} sources, graph already built",
    *(save_graph, ours, {"igraph": igraph}, _check, 3, 3),
)
