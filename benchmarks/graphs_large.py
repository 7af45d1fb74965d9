"""From a text file of ten million edges to four statistics, against igraph and NetworKit."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks._graphs_common import Race, power_law_edges
from benchmarks._graphs_stats import FOUR, agreement, by_igraph, by_networkit, by_shoal

NODES, EDGES = 1_000_000, 10_000_000


def prepare(folder: Path) -> str:
    import pyarrow as pa
    import pyarrow.csv

    edges = power_law_edges(NODES, EDGES)
    # Without gaps in the ids, all three libraries see the same nodes in the same order.
    positions = np.cumsum(np.bincount(edges.ravel()) > 0) - 1
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=" ")
    table = pa.table([*positions[edges.T]], names=["source", "target"])
    pyarrow.csv.write_csv(table, folder / "edges.txt", options)
    size = (folder / "edges.txt").stat().st_size
    return f"{positions[-1] + 1:,} nodes and {len(edges):,} edges, in {size / 1e6:.0f} MB of text."


def ours(folder: Path) -> Callable[[], Any]:
    from shoal.tasks import graphs

    return lambda: by_shoal(graphs.read(folder / "edges.txt"), FOUR)


def _peer(folder: Path, read: Callable[[str], Any], compute: Any) -> Callable[[], Any]:
    # The harness's untimed first call is for compiling, which these do not need.
    (folder / "first.txt").write_text("0 1\n1 2\n2 0\n")
    names = iter(["first.txt"])

    def call() -> dict[str, np.ndarray]:
        graph = read(str(folder / next(names, "edges.txt")))
        return {name: np.array(compute(graph, name)) for name in FOUR}  # Lists would be larger.

    return call


def igraph(folder: Path) -> Callable[[], Any]:
    import igraph

    return _peer(folder, lambda path: igraph.Graph.Read_Edgelist(path, directed=False), by_igraph)


def networkit(folder: Path) -> Callable[[], Any]:
    import networkit as nk

    return _peer(folder, lambda path: nk.graphio.EdgeListReader(" ", 0).read(path), by_networkit)


def check(ours: dict[str, np.ndarray], peers: dict[str, Any], folder: Path) -> str:
    for theirs in peers.values():
        for name in FOUR:
            agreement(name, ours[name], theirs[name])
    return "Every node's clustering, component, core number and PageRank agree with both peers."


BENCHMARKS = [
    Race(
        "Graphs: from a text file to triangles, components, cores and PageRank",
        prepare,
        ours,
        {"igraph": igraph, "networkit": networkit},
        check,
        target=5,
        repeats=3,
        peer_repeats=1,
        with_memory=True,
    )
]
