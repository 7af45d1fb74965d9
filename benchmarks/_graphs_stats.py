"""Four statistics and sampled betweenness, by shoal, igraph and NetworKit.

igraph has no threads to turn on for these. NetworKit uses every core.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks._graphs_common import NODES, Race, load_matrix, save_graph
from benchmarks.harness import CORES, Contender

FOUR = ("clustering", "components", "core_number", "pagerank")
#: igraph's own, which cannot be set, and NetworKit's. Ours is tighter, to be as accurate as igraph.
TOLERANCE, OUR_TOLERANCE = 1e-10, 1e-12
SOURCES = 64


def by_shoal(graph: Any, names: tuple[str, ...]) -> dict[str, np.ndarray]:
    from shoal.tasks import graphs

    sources = SOURCES if "betweenness" in names else None
    found = graphs.stats(graph, names, tolerance=OUR_TOLERANCE, sources=sources).compute()
    return {name: found[name].values for name in names}


def by_igraph(graph: Any, name: str) -> Any:
    return {
        "clustering": lambda: graph.transitivity_local_undirected(mode="zero"),
        "components": lambda: graph.connected_components().membership,
        "core_number": graph.coreness,
        "pagerank": graph.pagerank,
    }[name]()


def by_networkit(graph: Any, name: str) -> Any:
    import networkit as nk

    nk.setNumberOfThreads(CORES)
    if name == "components":
        return nk.components.ConnectedComponents(graph).run().getPartition().getVector()
    if name == "clustering":
        algorithm = nk.centrality.LocalClusteringCoefficient(graph, turbo=True)
    elif name == "core_number":
        algorithm = nk.centrality.CoreDecomposition(graph)
    elif name == "pagerank":
        algorithm = nk.centrality.PageRank(graph, 0.85, TOLERANCE)
        algorithm.norm = nk.centrality.Norm.L1_NORM
    else:
        algorithm = nk.centrality.EstimateBetweenness(graph, SOURCES, False, True)
    return algorithm.run().scores()


def _asked(folder: Path) -> str:
    return (folder / "property").read_text()


def ours(folder: Path) -> Callable[[], Any]:
    from shoal.tasks import graphs

    graph, name = graphs.Graph(load_matrix(folder)), _asked(folder)
    return lambda: by_shoal(graph, (name,))[name]


def igraph(folder: Path) -> Callable[[], Any]:
    import igraph

    graph, name = igraph.Graph(NODES, np.load(folder / "edges.npy").tolist()), _asked(folder)
    return lambda: by_igraph(graph, name)


def networkit(folder: Path) -> Callable[[], Any]:
    import networkit as nk

    sources, targets = np.ascontiguousarray(np.load(folder / "edges.npy").T)
    graph, name = nk.GraphFromCoo((sources, targets), NODES), _asked(folder)
    return lambda: by_networkit(graph, name)


def agreement(name: str, ours: np.ndarray, theirs: Any) -> None:
    """Assert that a peer has our answer."""
    theirs = np.asarray(theirs)
    if name == "components":
        matched = np.unique(ours.astype(np.int64) * len(ours) + theirs)
        assert len(matched) == len(np.unique(ours)) == len(np.unique(theirs))
    elif name == "pagerank":  # NetworKit lets dead ends leak, which only scales the scores.
        assert np.abs(ours - theirs / theirs.sum()).sum() < 10 * TOLERANCE
    else:
        np.testing.assert_allclose(ours, theirs, rtol=1e-12)


def _pagerank_errors(answers: dict[str, Any], folder: Path) -> str:
    matrix, exact = load_matrix(folder), np.full(NODES, 1 / NODES)
    degrees = np.maximum(matrix.sum(axis=1), 1)
    for _ in range(250):
        exact = 0.85 * (matrix @ (exact / degrees))
        exact += (1 - exact.sum()) / NODES
    errors = {name: np.abs(x / np.sum(x) - exact).sum() for name, x in answers.items()}
    assert errors["shoal"] <= min(errors.values())
    return "L1 errors: " + ", ".join(f"{name} {error:.1e}" for name, error in errors.items()) + "."


def _hubs_agree(ours: np.ndarray, theirs: np.ndarray, folder: Path) -> str:
    """Each draws its own sources, so only the hubs' values are steady enough to compare."""
    hubs = load_matrix(folder).sum(axis=1).argsort()[-200:]
    correlation = np.corrcoef(np.log(ours[hubs]), np.log(theirs[hubs]))[0, 1]
    shares = [scores[hubs].sum() / scores.sum() for scores in (ours, theirs)]
    assert correlation > 0.5 and abs(shares[0] - shares[1]) < 0.15, (correlation, shares)
    return (
        f"From different sources, the 200 largest hubs get {shares[0]:.0%} and {shares[1]:.0%} "
        f"of the total, and their logarithms have a correlation of {correlation:.2f}."
    )


def _check(ours: np.ndarray, peers: dict[str, Any], folder: Path) -> str:
    name = _asked(folder)
    if name == "betweenness":
        return _hubs_agree(ours, np.array(peers["networkit"]), folder)
    for theirs in peers.values():
        agreement(name, ours, theirs)
    if name == "pagerank":
        return _pagerank_errors({"shoal": ours, **peers}, folder)
    return "Every node's value agrees."


def _race(name: str, peers: dict[str, Contender], target: float, repeats: int) -> Race:
    def prepare(folder: Path) -> str:
        (folder / "property").write_text(name)
        return save_graph(folder)

    title = {"clustering": "triangles and clustering", "betweenness": f"{name}, {SOURCES} sources"}
    return Race(
        f"Graphs: {title.get(name, name)}, graph already built",
        *(prepare, ours, peers, _check, target, repeats),
    )


RACES = [
    *(_race(name, {"igraph": igraph, "networkit": networkit}, 3, 7) for name in FOUR),
    _race("betweenness", {"networkit": networkit}, 1, 1),
]
