"""struc2vec (Ribeiro, Saverese and Figueiredo, 2017): walks among nodes whose surroundings match.

Rings are found in batches of nodes, and compared in batches of pairs. One task then turns the
distances into a table of steps for every layer.
"""

import math
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from shoal import pipeline
from shoal._errors import InputError, real_number, whole_number
from shoal.tasks._jit import frozen, warm_up
from shoal.tasks.graphs._walks import kernels, struc2vec_kernels
from shoal.tasks.graphs._walks.job import alias_tables, in_batches, walk_settings
from shoal.tasks.graphs.adjacency import Adjacency, running_offsets, triangle, without_direction
from shoal.tasks.graphs.source import Scan, derived, one_graph

_NODES_PER_BATCH = 128
_PAIRS_PER_BATCH = 4096
#: Nodes times layers. Each takes about a kilobyte, and a long chain has as many layers as nodes.
_MOST_RINGS = 10**8
#: A step takes 1 / stay_prob changes of layer, and with 0 would never come.
_LEAST_STAY = 0.001
#: In a layer of equal weights, rounding must not put some of them above the mean.
_ROUNDING = 1e-9


class _Pairs(NamedTuple):
    #: Rows of two positions, the lower first.
    ends: np.ndarray
    #: 2 if each picked the other, or else 1.
    picks: np.ndarray


class _Rings(NamedTuple):
    #: Node v has rings first_rings[v] to first_rings[v + 1], and ring r has the entries from
    #: offsets[r] to offsets[r + 1].
    first_rings: np.ndarray
    offsets: np.ndarray
    entries: np.ndarray
    longest: int


class _Steps(NamedTuple):
    offsets: np.ndarray
    alias: np.ndarray
    #: For each layer and node, the chance that a change of layer is upwards.
    climbs: np.ndarray


class Layers:
    """The structural distances of a graph. Only `struc2vec_layers` builds them.

    `len` counts the layers.
    """

    _nodes: pd.Index
    _pairs: _Pairs
    #: Each pair's number of layers, and its distances in them, end to end.
    _depths: np.ndarray
    _distances: np.ndarray

    def __len__(self) -> int:
        return int(self._depths.max())

    def to_frame(self) -> pd.DataFrame:
        """Return `source`, `target`, `layer` and `distance`: a row for each pair in each layer."""
        ends = self._pairs.ends.repeat(self._depths, axis=0)
        layers = np.arange(len(ends)) - running_offsets(self._depths)[:-1].repeat(self._depths)
        ids = {"source": self._nodes[ends[:, 0]], "target": self._nodes[ends[:, 1]]}
        return pd.DataFrame({**ids, "layer": layers, "distance": self._distances})

    def __repr__(self) -> str:
        sizes = f"{len(self._nodes):,} nodes, {len(self._depths):,} pairs"
        return f"<Layers: {len(self)} layers, {sizes}>"


def struc2vec_layers(graph: Any, *, max_layers: int | None = None) -> pipeline.Job:
    """Describe the structural distances between each node and those of the most similar degree.

    Layer k compares the degrees of the nodes up to k hops away. Direction, weights and loops are
    ignored.

    Parameters
    ----------
    graph : Graph, anything that builds one, or the job of `scan`
    max_layers : int, optional
        By default there is a layer for every distance, which takes a whole search from each node.

    Returns
    -------
    Job
        Computes the `Layers`, which `struc2vec_walks` can use many times.

    Notes
    -----
    Each of n nodes is paired with ``floor(2 * log2(n)) + 1`` others: those of its own degree, in
    order, then those of the nearest degrees, with ties upwards. A mutual pick counts twice.

    A node's ring k is the degrees of the nodes exactly k hops away, ascending, each with its count.
    A pair's distance in layer k is the sum of the exact DTW costs of its rings 0 to k, while both
    nodes have them. Two entries cost
    ``((larger degree + 0.5) / (smaller degree + 0.5) - 1) * larger count``.
    """
    most = None if max_layers is None else whole_number("max_layers", max_layers, 1)
    if isinstance(source := one_graph(graph), Scan):
        return source.then(partial(struc2vec_layers, max_layers=most))
    graph = source.loaded
    if graph.n_nodes < 2:
        raise InputError(f"struc2vec compares nodes, but the graph has {graph.n_nodes}.")
    adjacency = _one_task(without_direction, graph._adjacency, "graphs_undirected")
    rings = pipeline.map_batches(
        _find_rings,
        range(graph.n_nodes),
        batch_size=_NODES_PER_BATCH,
        shared={"graph": adjacency.then(_classify), "most": min(most or math.inf, graph.n_nodes)},
        name="graphs_rings",
        releases_gil=True,
    ).then(_index_rings)
    pairs = adjacency.then(_pick_pairs)
    distances = pipeline.map_batches(
        _compare,
        pairs.then(itemgetter(0)),
        batch_size=_PAIRS_PER_BATCH,
        shared={"rings": rings},
        name="graphs_distances",
        releases_gil=True,
    )
    return distances.then(partial(_as_layers, graph.nodes), pairs).with_facts(nodes=graph.n_nodes)


def struc2vec_walks(
    graph: Any,
    *,
    length: int,
    per_node: int,
    stay_prob: float = 0.3,
    max_layers: int | None = None,
    seed: int,
) -> pipeline.Job:
    """Describe walks that step between nodes with similar surroundings, linked or not.

    Parameters
    ----------
    graph : Graph, anything that builds one, the job of `scan`, or Layers
    length, per_node, seed
        As for `walks`.
    stay_prob : float
        The chance of stepping within the present layer, and not trying another layer first. From
        0.001 to 1.
    max_layers : int, optional
        As for `struc2vec_layers`.

    Returns
    -------
    Job
        Computes an int32 array of shape (per_node * nodes, length), of positions in `graph.nodes`.
        Each round of rows starts once at every node, in a shuffled order.

    Notes
    -----
    A walk starts in layer 0, and steps to a paired node in proportion to ``exp(-distance)``. When
    it tries another layer, it goes up with chance ``x / (x + 1)`` and otherwise down, if the node
    is in that layer. Here ``x`` is ``ln(e + h)``, and ``h`` is the number of the node's steps that
    are likelier than the layer's mean step.
    """
    settings = walk_settings(length, per_node, seed)
    if (stay := real_number("stay_prob", stay_prob, _LEAST_STAY)) > 1:
        raise InputError(f"stay_prob is a probability, so it cannot be {stay:g}.")
    layers: pipeline.Job | Layers
    if not isinstance(graph, Layers):
        source = one_graph(graph)
        graph = source if isinstance(source, Scan) else source.loaded
        n_nodes, facts = derived(source.outline, attrgetter("n_nodes")), source.facts
        layers = struc2vec_layers(graph, max_layers=max_layers)
    elif max_layers is None:
        n_nodes, facts, layers = len(graph._nodes), {}, graph
    else:
        raise InputError("These layers are already built. Give max_layers to struc2vec_layers.")
    steps = _one_task(_tabulate, layers, "graphs_tables")
    return in_batches(_walk, n_nodes, settings, steps=steps, stay=stay).with_facts(**facts)


def _one_task(function: Any, argument: Any, name: str) -> pipeline.Job:
    shared = {"argument": argument}
    job = pipeline.map(_apply, [function], shared=shared, name=name, releases_gil=True)
    return job.then(itemgetter(0))


def _apply(function: Any, *, argument: Any) -> Any:
    return function(argument)


def _classify(adjacency: Adjacency) -> tuple[np.ndarray, ...]:
    """Return the rows, each node's place among the distinct degrees, and those degrees."""
    degrees = adjacency.degrees()
    present = np.bincount(degrees) > 0
    classes = (present.cumsum() - 1).astype(np.uint32)[degrees]
    return adjacency.offsets, adjacency.neighbours, classes, np.flatnonzero(present)


def _find_rings(
    nodes: range, *, graph: tuple[np.ndarray, ...], most: int
) -> tuple[np.ndarray, ...]:
    """Return each node's number of rings, each ring's number of entries, and the entries."""
    graph, n_nodes = tuple(map(frozen, graph)), len(graph[2])
    allowed = max(_MOST_RINGS // n_nodes, 1)
    seen_from = np.full(n_nodes, -1, np.int32)
    sizes, entries = np.empty(min(most, allowed + 1), np.int64), np.empty((n_nodes, 2), np.uint32)
    found = []
    for node in nodes:
        n_rings, n_entries = struc2vec_kernels.find_rings(*graph, node, seen_from, sizes, entries)
        if n_rings > allowed:
            raise InputError(
                f"The graph's paths are so long that its {n_nodes:,} nodes have over {allowed:,} "
                f"layers, and the limit is {_MOST_RINGS:,} nodes times layers. Give max_layers "
                "(--max-layers), such as 6."
            )
        found.append(([n_rings], sizes[:n_rings].copy(), entries[:n_entries].copy()))
    return tuple(np.concatenate(parts) for parts in zip(*found, strict=True))


def _index_rings(found: tuple[np.ndarray, ...]) -> _Rings:
    n_rings, sizes, entries = found
    return _Rings(running_offsets(n_rings), running_offsets(sizes), entries, int(sizes.max()))


def _pick_pairs(adjacency: Adjacency) -> _Pairs:
    """Let each node pick others: of its own degree first, then of the nearest, ties upwards."""
    n_nodes, degrees = adjacency.n_nodes, adjacency.degrees()
    n_picks = min((n_nodes**2).bit_length(), n_nodes - 1)  # floor(2 log2 n) + 1, exactly.
    order = degrees.argsort(kind="stable")
    distinct, starts = np.unique(degrees[order], return_index=True)
    groups = np.split(order, starts[1:])
    picked = np.empty((n_nodes, n_picks), np.int64)
    for degree, members in zip(distinct, groups, strict=True):
        nearest = np.lexsort((-distinct, np.abs(distinct - degree)))[: n_picks + 1]
        listed = np.concatenate([groups[group][: n_picks + 1] for group in nearest])
        # The members lead the list, so the i-th of them skips its i-th place.
        places = np.arange(n_picks)
        picked[members] = listed[places + (places >= np.arange(len(members))[:, None])]
    pickers = np.arange(n_nodes)[:, None]
    keys = np.minimum(pickers, picked) * n_nodes + np.maximum(pickers, picked)
    keys, picks = np.unique(keys, return_counts=True)
    return _Pairs(np.column_stack(np.divmod(keys, n_nodes)).astype(np.uint32), picks.astype("u1"))


def _compare(pairs: np.ndarray, *, rings: _Rings) -> tuple[np.ndarray, np.ndarray]:
    depths = (rings.first_rings[pairs + 1] - rings.first_rings[pairs]).min(axis=1)
    distances = np.empty(depths.sum())
    struc2vec_kernels.add_up_warps(*map(frozen, rings[:3]), rings.longest, frozen(pairs), distances)
    return depths, distances


def _as_layers(nodes: pd.Index, compared: tuple[np.ndarray, np.ndarray], pairs: _Pairs) -> Layers:
    layers = Layers()
    layers._nodes, layers._pairs, (layers._depths, layers._distances) = nodes, pairs, compared
    return layers


def _tabulate(layers: Layers) -> _Steps:
    n_nodes, (ends, picks) = len(layers._nodes), layers._pairs
    # Arcs both ways, by source. They are thinned out from layer to layer.
    order = ends.ravel().argsort(kind="stable")
    sources, targets, pairs = ends.ravel()[order], ends[:, ::-1].ravel()[order], order // 2
    firsts, sizes, aliases = running_offsets(layers._depths), [], []
    climbs = np.empty((len(layers), n_nodes))
    for layer in range(len(layers)):
        deep = layers._depths[pairs] > layer
        sources, targets, pairs = sources[deep], targets[deep], pairs[deep]
        distances, times = layers._distances[firsts[pairs] + layer], picks[pairs]
        nearest = np.full(n_nodes, np.inf)
        np.minimum.at(nearest, sources, distances)
        weights = np.exp(nearest[sources] - distances)  # Unshifted, a whole row could underflow.
        totals = np.bincount(sources, weights * times, n_nodes)
        mean = np.count_nonzero(totals) / times.sum()
        heavy = weights > totals[sources] * mean * (1 + _ROUNDING)
        odds = np.log(np.bincount(sources, heavy * times, n_nodes) + math.e)
        climbs[layer] = odds / (odds + 1)
        rows = running_offsets(np.bincount(sources, minlength=n_nodes))
        offsets, _, alias, _ = alias_tables(rows, targets, weights * times)
        sizes.append(np.diff(offsets))
        aliases.append(alias)
    return _Steps(running_offsets(np.concatenate(sizes)), np.concatenate(aliases), climbs)


def _walk(numbers: range, *, length: int, key: np.uint64, steps: _Steps, stay: float) -> np.ndarray:
    n_nodes = steps.climbs.shape[1]
    rounds = range(numbers.start // n_nodes, numbers[-1] // n_nodes + 1)
    orders = [np.random.default_rng([int(key), number]).permutation(n_nodes) for number in rounds]
    starts = np.concatenate(orders)[numbers.start % n_nodes :][: len(numbers)]
    walks = np.empty((len(numbers), length), np.int32)
    kernels.through_layers(*map(frozen, steps), stay, key, numbers.start, starts, walks)
    return walks


@warm_up
def warm_struc2vec() -> None:
    graph = triangle()
    rings = _index_rings(_find_rings(range(3), graph=_classify(graph), most=3))
    pairs = _pick_pairs(graph)
    steps = _tabulate(_as_layers(pd.RangeIndex(3), _compare(pairs.ends, rings=rings), pairs))
    _walk(range(1), length=2, key=np.uint64(0), steps=steps, stay=1.0)
