"""A graph whose triangles and components are known from how it is made."""

from math import comb
from typing import Any, NamedTuple

import numpy as np

from shoal.tasks import graphs
from shoal.tasks._demo import DemoResult


class Planted(NamedTuple):
    """Edges, as rows of two ids, and the truth about them."""

    edges: np.ndarray
    triangles: int
    components: int


def chains_of_cliques(cliques: int = 1500, chains: int = 12, seed: int = 0) -> Planted:
    """Return cliques of 3 to 60 nodes, joined into chains by edges that close no triangle."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(3, 61, cliques)
    firsts = np.cumsum(sizes) - sizes
    inner = [np.triu_indices(size, 1) + first for size, first in zip(sizes, firsts, strict=True)]
    bridges = np.stack([firsts[:-chains], firsts[chains:] + 1])
    edges = rng.permutation(sizes.sum())[np.hstack([*inner, bridges]).T]
    triangles = sum(comb(size, 3) for size in sizes.tolist())
    return Planted(edges[rng.permutation(len(edges))], triangles, chains)


def run(**options: Any) -> list[DemoResult]:
    """Count the triangles and components of a planted graph."""
    planted = chains_of_cliques()
    graph = graphs.Graph(planted.edges)
    found = graphs.stats(graph, ["triangles", "components"]).compute(**options)
    data = f"{graph.n_nodes:,} nodes, {graph.n_edges:,} edges"
    measures = [
        ("triangles", int(found.triangles.sum()) // 3, planted.triangles),
        ("components", int(found.components.max()) + 1, planted.components),
    ]
    return [
        DemoResult(data, measure, f"{count:,}", f"{truth:,}", count == truth)
        for measure, count, truth in measures
    ]
