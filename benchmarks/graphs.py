"""Triangles at each node, against igraph. Its counting has no threads to turn on."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Benchmark

NODES, EDGES = 100_000, 1_000_000


def power_law_edges() -> np.ndarray:
    """Return distinct pairs of nodes, whose degrees have a heavy tail."""
    rng = np.random.default_rng(0)
    weights = rng.permutation((np.arange(NODES) + 5.0) ** -0.7)
    pairs = rng.choice(NODES, (EDGES * 11 // 10, 2), p=weights / weights.sum())
    pairs = np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1), axis=0)
    return pairs[rng.permutation(len(pairs))[:EDGES]]


def prepare(folder: Path) -> str:
    # Without gaps in the ids, both libraries see the same nodes in the same order.
    ids, edges = np.unique(power_law_edges(), return_inverse=True)
    np.savetxt(folder / "edges.txt", edges.reshape(-1, 2), fmt="%d")
    top_degree = np.bincount(edges.ravel()).max()
    return f"{len(ids):,} nodes and {EDGES:,} edges; the largest degree is {top_degree:,}."


def _our_clustering(graph: Any) -> np.ndarray:
    from shoal.tasks import graphs

    return graphs.stats(graph, ["triangles", "clustering"]).compute().clustering.values


def ours_built(folder: Path) -> Callable[[], Any]:
    from shoal.tasks import graphs

    graph = graphs.read(folder / "edges.txt")
    return lambda: _our_clustering(graph)


def ours_from_file(folder: Path) -> Callable[[], Any]:
    from shoal.tasks import graphs

    return lambda: _our_clustering(graphs.read(folder / "edges.txt"))


def _igraph_read(folder: Path) -> Any:
    import igraph

    return igraph.Graph.Read_Edgelist(str(folder / "edges.txt"), directed=False)


def igraph_built(folder: Path) -> Callable[[], Any]:
    graph = _igraph_read(folder)
    return lambda: graph.transitivity_local_undirected(mode="zero")


def igraph_from_file(folder: Path) -> Callable[[], Any]:
    return lambda: _igraph_read(folder).transitivity_local_undirected(mode="zero")


def check(ours: Any, theirs: Any, folder: Path) -> str:
    np.testing.assert_allclose(ours, theirs, rtol=1e-12)
    return f"Every node's clustering agrees to 1e-12; the mean is {np.mean(ours):.6f}."


BENCHMARKS = [
    Benchmark(
        f"Graphs: triangles and clustering, {start}", prepare, ours, theirs, "igraph", check, 7
    )
    for start, ours, theirs in [
        ("graph already built", ours_built, igraph_built),
        ("from a text file", ours_from_file, igraph_from_file),
    ]
]
