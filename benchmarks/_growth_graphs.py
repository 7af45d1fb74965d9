"""Growth of reading, statistics and walks, on graphs whose degrees have a heavy tail."""

import numpy as np
import pandas as pd

from benchmarks._graphs_common import power_law_edges
from benchmarks.harness import Growth


def _edge_list(n_nodes, n_edges, prefix=""):
    def prepare(folder, scale):
        edges = pd.DataFrame(power_law_edges(n_nodes * scale, n_edges * scale))
        edges = prefix + edges.astype(str) if prefix else edges
        edges.to_csv(folder / "edges.csv", header=["source", "target"], index=False)
        np.save(folder / "sizes.npy", [len(pd.unique(edges.to_numpy().ravel())), len(edges)])
        return f"{len(edges):,} edges"

    return prepare


def statistics(folder):
    from shoal.tasks import graphs

    return lambda: graphs.stats(graphs.read(folder / "edges.csv")).compute().degree.values


def node2vec(folder):
    from shoal.tasks import graphs

    def run():
        graph = graphs.read(folder / "edges.csv")
        job = graphs.walks(graph, length=40, per_node=2, p=0.5, q=2, seed=0)
        return graphs.Corpus(graph, job).write(folder / "walks.txt")

    return run


def _check_degrees(degrees, folder):
    assert [len(degrees), degrees.sum() // 2] == np.load(folder / "sizes.npy").tolist()


def _check_words(words, folder):
    assert words == 80 * np.load(folder / "sizes.npy")[0]


CASES = [
    Growth(
        "Graph statistics, from a file", _edge_list(50_000, 500_000), statistics, _check_degrees
    ),
    Growth(
        "node2vec corpus, with text ids", _edge_list(20_000, 200_000, "n"), node2vec, _check_words
    ),
]
