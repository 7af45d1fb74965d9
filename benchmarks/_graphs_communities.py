"""Leiden by shoal, igraph and NetworKit, each at its own defaults, and with five seeds."""

import random
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks._graphs_common import EDGES, NODES, Race, load_matrix, save_graph
from benchmarks.harness import CORES

SEEDS = 5
GROUPS, MIXING = 500, 0.3


def save_planted(folder: Path) -> str:
    """Save a graph whose degrees and communities both have heavy tails, as LFR's have."""
    rng = np.random.default_rng(0)
    shares = (np.arange(GROUPS) + 5.0) ** -0.8
    groups = np.sort(rng.choice(GROUPS, NODES, p=shares / shares.sum()))
    edge_of = np.append(0, rng.permutation((np.arange(NODES) + 5.0) ** -0.7).cumsum())
    bounds, size = edge_of[np.searchsorted(groups, np.arange(GROUPS + 1))], EDGES * 13 // 10
    sources = np.searchsorted(edge_of, rng.uniform(0, edge_of[-1], size)) - 1
    inside = rng.random(size) > MIXING
    low = np.where(inside, bounds[groups[sources]], 0)
    high = np.where(inside, bounds[groups[sources] + 1], edge_of[-1])
    targets = np.searchsorted(edge_of, rng.uniform(low, high)) - 1
    pairs = rng.permutation(NODES)[np.column_stack([sources, targets])[sources != targets]]
    keys = rng.permutation(np.unique(pairs.min(axis=1) * NODES + pairs.max(axis=1)))[:EDGES]
    np.save(folder / "edges.npy", np.column_stack(np.divmod(keys, NODES)))
    np.save(folder / "weights.npy", np.ones(len(keys)))
    return f"{NODES:,} nodes in {GROUPS} planted communities, and {len(keys):,} edges."


def _with_each_seed(search: Callable[[int], Any]) -> Callable[[], list[Any]]:
    """Return a call that takes the next seed, and gives the latest partitions."""
    seeds, found = count(), []

    def call() -> list[Any]:
        found.append(search(next(seeds)))
        return found[-SEEDS:]

    return call


def ours(folder: Path) -> Callable[[], Any]:
    from shoal.tasks import graphs

    graph = graphs.Graph(load_matrix(folder))
    return _with_each_seed(
        lambda seed: graphs.stats(graph, "communities", seed=seed).compute().communities.values
    )


def igraph(folder: Path) -> Callable[[], Any]:
    import igraph

    graph = igraph.Graph(NODES, np.load(folder / "edges.npy").tolist())
    random.seed(0)
    return _with_each_seed(lambda _: graph.community_leiden("modularity").membership)


def networkit(folder: Path) -> Callable[[], Any]:
    import networkit as nk

    nk.setNumberOfThreads(CORES)
    graph = nk.GraphFromCoo(tuple(np.ascontiguousarray(np.load(folder / "edges.npy").T)), NODES)
    return _with_each_seed(
        lambda _: nk.community.ParallelLeiden(graph).run().getPartition().getVector()
    )


def _modularity(edges: np.ndarray, communities: Any) -> float:
    ends = np.asarray(communities)[edges]
    return (ends[:, 0] == ends[:, 1]).mean() - ((np.bincount(ends.ravel()) / ends.size) ** 2).sum()


def _check(ours: list[Any], peers: dict[str, Any], folder: Path) -> str:
    edges = np.load(folder / "edges.npy")
    means = {
        name: np.mean([_modularity(edges, communities) for communities in partitions])
        for name, partitions in {"shoal": ours, **peers}.items()
    }
    assert means["shoal"] >= 0.995 * max(means.values()), means
    return "Mean modularity: " + ", ".join(f"{name} {x:.4f}" for name, x in means.items()) + "."


RACES = [
    Race(
        f"Graphs: Leiden {kind}, graph already built",
        *(save, ours, {"igraph": igraph, "networkit": networkit}, _check, 2, SEEDS),
    )
    for kind, save in [("on planted communities", save_planted), ("with none", save_graph)]
]
