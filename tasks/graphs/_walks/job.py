"""`walks`: uniform, weighted and node2vec walks, in batches of consecutive walk numbers."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from shoal import pipeline
from shoal._errors import InputError, real_number, whole_number
from shoal.tasks._jit import frozen, warm_up
from shoal.tasks.graphs._walks import kernels
from shoal.tasks.graphs.adjacency import Adjacency, kept_offsets, triangle
from shoal.tasks.graphs.graph import Outline, true_or_false
from shoal.tasks.graphs.source import derived, kernel_map, one_graph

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
    graph : Graph, anything that builds one, or the job of `scan`
    length : int
        The nodes in a walk, its start included.
    per_node : int
        The walks that start at each node.
    p, q : float
        node2vec's biases (Grover and Leskovec, 2016). After a step from t, an arc's weight is
        divided by `p` if it leads back to t, and by `q` if t has no arc to where it leads.
    seed : int
        With the graph and the options, it decides every walk. More or longer walks with the same
        seed extend the same ones.
    weighted : bool
        Whether to choose arcs in proportion to their weights, if the graph has any.

    Returns
    -------
    Job
        Computes an int32 array of shape (per_node * nodes, length), of positions in `graph.nodes`.
        Row ``r * nodes + v`` starts at node v. After a dead end, the rest of a row is -1.
        `Graph.labels` and `Graph.counts` read the array, and a `Corpus` streams the job.

    Notes
    -----
    A loop is an arc like any other, an arc of weight 0 is as if absent, and a negative weight is
    refused. node2vec's steps are exact. They are drawn by rejection, so they take longer the
    further apart ``1 / p``, 1 and ``1 / q`` are, up to about the time of reading the node's row.

    Examples
    --------
    >>> from shoal.tasks.graphs import Graph
    >>> chain = Graph([("a", "b"), ("b", "c")], directed=True)
    >>> walks(chain, length=3, per_node=1, seed=0).compute(scheduler="sync").tolist()
    [[0, 1, 2], [1, 2, -1], [2, -1, -1]]
    """
    settings = walk_settings(length, per_node, seed)
    biases = _bias("p", p), 1.0, _bias("q", q)
    weighted, source = true_or_false("weighted", weighted), one_graph(graph)
    n_nodes = derived(source.outline, partial(_count_nodes, weighted))
    given: Any = {} if weighted else {"weights": None}
    uses = ["adjacency", "weights"] if weighted else ["adjacency"]
    tables = source.once(_tabulate, biases != (1, 1, 1), uses, "graphs_tables", **given)
    scaled = tuple(bias / max(biases) for bias in biases)
    job = in_batches(_walk, n_nodes, settings, tables=tables, biases=scaled)
    return job.with_facts(**source.facts)


def walk_settings(length: int, per_node: int, seed: int) -> WalkSettings:
    """Check the arguments that all kinds of walk share."""
    key = np.random.SeedSequence(whole_number("seed", seed)).generate_state(1, np.uint64)[0]
    if (length := whole_number("length", length, 1)) > _MOST_LENGTH:
        raise InputError(
            f"length is {length:,}, and the limit is {_MOST_LENGTH:,}. Take more and shorter walks."
        )
    return WalkSettings(length, whole_number("per_node", per_node, 1), key)


def in_batches(
    walk: Callable[..., np.ndarray], n_nodes: Any, settings: WalkSettings, **shared: Any
) -> pipeline.Job:
    """Return the Job that calls `walk` on ranges of walk numbers. `n_nodes` may be a job."""
    length, per_node, key = settings
    numbers, size = derived(n_nodes, partial(_numbers, settings)), _STEPS_PER_BATCH // length
    shared = {"length": length, "key": key, **shared}
    job = kernel_map(walk, numbers, "graphs_walks", max(size, 1), shared)
    sizes = {"nodes": n_nodes, "walks": len(numbers)} if isinstance(numbers, range) else {}
    return job.with_facts(**sizes, length=length, per_node=per_node)


def _count_nodes(weighted: bool, graph: Outline) -> int:
    if weighted:
        graph.check_chances("a walk")
    return graph.n_nodes


def _numbers(settings: WalkSettings, n_nodes: int) -> range:
    if not n_nodes:
        raise InputError("The graph has no nodes, so no walk can start.")
    if (steps := settings.per_node * n_nodes * settings.length) > _MOST_STEPS:
        raise InputError(
            f"{settings.per_node:,} walks of {settings.length:,} from each of {n_nodes:,} nodes "
            f"are {steps:,} steps, and the limit is {_MOST_STEPS:,}. Lower per_node (--per-node)."
        )
    return range(settings.per_node * n_nodes)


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
    pipeline.count(walks=len(numbers))
    return _steps(numbers, length, key, tables, biases)


def _steps(
    numbers: range, length: int, key: np.uint64, tables: _Tables, biases: tuple[float, ...]
) -> np.ndarray:
    steps = np.empty((len(numbers), length), np.int32)
    tables = _Tables(*map(frozen, tables))  # As after a journey, so that one signature serves.
    if len(tables.filter_bits):
        kernels.second_order(*tables, biases, key, numbers.start, steps)
    else:
        kernels.first_order(*tables[:3], key, numbers.start, steps)
    return steps


@warm_up
def warm_alias_tables() -> None:
    _tabulate(False, adjacency=triangle(), weights=np.ones(6))


@warm_up
def warm_walks() -> None:
    _steps(range(1), 2, np.uint64(0), _tabulate(False, adjacency=triangle(), weights=None), ())


@warm_up
def warm_node2vec() -> None:
    tables = _tabulate(True, adjacency=triangle(), weights=None)
    _steps(range(1), 2, np.uint64(0), tables, (1.0, 1.0, 1.0))
