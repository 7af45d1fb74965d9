"""`walks`: uniform, weighted and node2vec walks, in batches of consecutive walk numbers."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from shoal import pipeline
from shoal._errors import InputError, real_number, whole_number
from shoal.tasks._jit import frozen
from shoal.tasks.graphs._walks import kernels
from shoal.tasks.graphs.adjacency import Adjacency, kept_offsets
from shoal.tasks.graphs.graph import as_graph

_STEPS_PER_BATCH = 1 << 19
#: A walk is never split among tasks, and the driver keeps track of every batch.
_MOST_LENGTH, _MOST_STEPS = 10**7, 10**13
#: Within this factor of 1, no ratio of two biases underflows.
_MOST_BIAS = 1e100


class WalkSettings(NamedTuple):
    """The settings that all kinds of walk share."""

    length: int
    per_node: int
    key: np.uint64


class _Tables(NamedTuple):
    """The arcs that can be taken. A table that is not needed is empty."""

    offsets: np.ndarray
    neighbours: np.ndarray
    alias: np.ndarray
    weights: np.ndarray
    filter_bits: np.ndarray


def walks(
    graph: Any,
    *,
    length: int,
    per_node: int,
    p: float = 1,
    q: float = 1,
    seed: int,
    weighted: bool = True,
) -> pipeline.Job:
    """Describe random walks from every node.

    Parameters
    ----------
    graph : Graph, or anything that builds one
    length : int
        The nodes in a walk, its start included.
    per_node : int
        The walks that start at each node.
    p, q : float
        node2vec's biases (Grover and Leskovec, 2016). After a step from t, an arc's weight is
        divided by `p` if it leads back to t, and by `q` if t has no arc to where it leads.
    seed : int
        With the graph and the options, it decides every walk.
    weighted : bool
        Whether to choose arcs in proportion to their weights, if the graph has any.

    Returns
    -------
    Job
        Computes an int32 array of shape (per_node * nodes, length), of positions in `graph.nodes`.
        Row ``r * nodes + v`` starts at node v. After a dead end, the rest of a row is -1.
        `Graph.labels` and `Graph.counts` read the array, and a `Corpus` streams the job.

    Examples
    --------
    >>> from shoal.tasks.graphs import Graph
    >>> chain = Graph([("a", "b"), ("b", "c")], directed=True)
    >>> walks(chain, length=3, per_node=1, seed=0).compute(scheduler="sync").tolist()
    [[0, 1, 2], [1, 2, -1], [2, -1, -1]]
    """
    settings = walk_settings(length, per_node, seed)
    biases = _bias("p", p), 1.0, _bias("q", q)
    graph = as_graph(graph)
    given = {"adjacency": graph._adjacency, "weights": graph._chances(weighted, "a walk")}
    tables = pipeline.map(
        _tabulate, [biases != (1, 1, 1)], shared=given, name="graphs_tables", releases_gil=True
    ).then(itemgetter(0))
    scaled = tuple(bias / max(biases) for bias in biases)
    return in_batches(_walk, graph.n_nodes, settings, tables=tables, biases=scaled)


def walk_settings(length: int, per_node: int, seed: int) -> WalkSettings:
    """Check the arguments that all kinds of walk share."""
    key = np.random.SeedSequence(whole_number("seed", seed)).generate_state(1, np.uint64)[0]
    if (length := whole_number("length", length, 1)) > _MOST_LENGTH:
        raise InputError(
            f"length is {length:,}, and the limit is {_MOST_LENGTH:,}. Take more and shorter walks."
        )
    return WalkSettings(length, whole_number("per_node", per_node, 1), key)


def in_batches(
    walk: Callable[..., np.ndarray], n_nodes: int, settings: WalkSettings, **shared: Any
) -> pipeline.Job:
    """Return the Job that calls `walk` on ranges of walk numbers."""
    if not n_nodes:
        raise InputError("The graph has no nodes, so no walk can start.")
    if (steps := settings.per_node * n_nodes * settings.length) > _MOST_STEPS:
        raise InputError(
            f"{settings.per_node:,} walks of {settings.length:,} from each of {n_nodes:,} nodes "
            f"are {steps:,} steps, and the limit is {_MOST_STEPS:,}. Lower per_node (--per-node)."
        )
    job = pipeline.map_batches(
        walk,
        range(settings.per_node * n_nodes),
        batch_size=max(1, _STEPS_PER_BATCH // settings.length),
        shared={"length": settings.length, "key": settings.key, **shared},
        name="graphs_walks",
        releases_gil=True,
    )
    return job.with_facts(nodes=n_nodes, walks=settings.per_node * n_nodes, length=settings.length)


def alias_tables(
    offsets: np.ndarray, neighbours: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the offsets, neighbours, alias table and weights of the arcs that weigh above 0."""
    if not (kept := weights > 0).all():
        offsets, neighbours, weights = kept_offsets(offsets, kept), neighbours[kept], weights[kept]
    alias = np.empty((len(neighbours), 3), np.uint32)
    kernels.fill_alias(frozen(offsets), frozen(neighbours), frozen(weights), alias)
    return offsets, neighbours, alias, weights


def _bias(name: str, value: float) -> float:
    if not 1 / _MOST_BIAS <= real_number(name, value, 0, exclusive=True) <= _MOST_BIAS:
        raise InputError(f"{name} must be from {1 / _MOST_BIAS:g} to {_MOST_BIAS:g}, not {value}.")
    return 1 / float(value)


def _tabulate(biased: bool, *, adjacency: Adjacency, weights: np.ndarray | None) -> _Tables:
    offsets, neighbours, alias = adjacency.offsets, adjacency.neighbours, np.empty((0, 3), "u4")
    if weights is not None:
        offsets, neighbours, alias, weights = alias_tables(offsets, neighbours, weights)
    bits = np.zeros(len(neighbours) * kernels.FILTER_BITS_PER_ARC // 8 * biased, np.uint8)
    if biased:
        kernels.fill_filter(frozen(offsets), frozen(neighbours), bits)
    if not biased and len(neighbours) < 2**32:  # Half as wide, more of them stay in the cache.
        offsets = offsets.astype(np.uint32)
    scanned = weights if biased and weights is not None else np.empty(0)
    return _Tables(offsets, neighbours, alias, scanned, bits)


def _walk(
    numbers: range, *, length: int, key: np.uint64, tables: _Tables, biases: tuple[float, ...]
) -> np.ndarray:
    steps = np.empty((len(numbers), length), np.int32)
    pipeline.count(walks=len(numbers))
    if len(tables.filter_bits):
        kernels.second_order(*tables, biases, key, numbers.start, steps)
    else:
        kernels.first_order(*tables[:3], key, numbers.start, steps)
    return steps
