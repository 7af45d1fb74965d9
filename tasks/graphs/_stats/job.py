"""`stats`: checks what is asked for, and builds the Job that computes only that."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from operator import itemgetter, or_
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from shoal import pipeline
from shoal._errors import InputError, as_list, real_number
from shoal.tasks.graphs._stats import centrality, collection, triangles
from shoal.tasks.graphs._stats.assortativity import assortativity
from shoal.tasks.graphs._stats.components import strong_components, weak_components
from shoal.tasks.graphs._stats.cores import core_numbers
from shoal.tasks.graphs._stats.pagerank import pagerank
from shoal.tasks.graphs.adjacency import Adjacency, release_scratch
from shoal.tasks.graphs.collection import GraphCollection
from shoal.tasks.graphs.graph import Graph, as_graph

_FROM_TRIANGLES = ("triangles", "clustering", "transitivity")
_BY_SOURCE = {"closeness": centrality.closeness, "betweenness": centrality.betweenness}
_PROPERTIES = (
    "degree",
    *_FROM_TRIANGLES,
    "assortativity",
    "components",
    "strong_components",
    "core_number",
    "pagerank",
    *_BY_SOURCE,
)
#: What is one task each, the slowest first. `upward` is the ranking that triangles start from.
_IN_ONE_PIECE: dict[str, Callable[..., Any]] = {
    "pagerank": pagerank,
    "strong_components": strong_components,
    "upward": triangles.rank,
    "core_number": core_numbers,
    "assortativity": assortativity,
    "components": weak_components,
    "degree": Adjacency.degrees,
}


class _Surfer(NamedTuple):
    """PageRank's arguments after the rows."""

    weights: np.ndarray | None
    restart: np.ndarray | None
    alpha: float
    tolerance: float


def stats(
    graph: Any,
    properties: str | Iterable[str] | None = None,
    *,
    alpha: float = 0.85,
    personalization: Mapping[Any, float] | pd.Series | None = None,
    weighted: bool = True,
    tolerance: float = 1e-9,
    sources: int | Iterable[Any] | None = None,
    seed: int = 0,
) -> pipeline.Job:
    """Describe one graph, or a collection of graphs.

    Parameters
    ----------
    graph : Graph, GraphCollection, or anything that builds one
        A list is taken as a collection. A sparse matrix, a networkx graph or a DataFrame of edges
        is taken as one graph.
    properties : str or list of str, optional
        For one graph, with networkx's meanings and without loops: ``degree``, ``triangles``,
        ``clustering``, ``components``, ``strong_components``, ``core_number``, ``pagerank``,
        ``closeness`` and ``betweenness`` (a value for each node), ``transitivity`` and
        ``assortativity``. Components are numbered from 0, the largest. For a collection: the
        distinct ``degrees`` with their ``degree_counts``, the distinct ``node_labels`` and
        ``edge_labels``, and each target's ``target_mean`` and ``target_std`` (``ddof=0``).
        By default, all that apply; but closeness and betweenness only if `sources` is given.
    alpha : float
        PageRank's chance of following an arc and not restarting, from 0 to below 1.
    personalization : dict or Series, optional
        The relative chance of restarting at each id. Ids that are left out have none.
    weighted : bool
        Whether PageRank uses the graph's weights. No other property does.
    tolerance : float
        PageRank stops when a sweep changes the scores by less than this, summed over all nodes.
    sources : int or list of ids, optional
        Estimate closeness and betweenness from this many random nodes, or from these.
    seed : int
        Chooses the random sources.

    Returns
    -------
    Job
        Computes an `xarray.Dataset` with a variable for each property. Its ``node`` coordinate
        holds the graph's own ids.

    Examples
    --------
    >>> friends = Graph([("ann", "bo"), ("bo", "cy"), ("cy", "ann"), ("cy", "di")])
    >>> stats(friends, "triangles").compute(scheduler="sync").triangles.values.tolist()
    [1, 1, 1, 0]
    """
    if isinstance(graph, list | tuple | GraphCollection):
        asked = _chosen(properties, collection.PROPERTIES, "a collection")
        _refuse_unused((), personalization, sources)
        graphs = graph if isinstance(graph, GraphCollection) else GraphCollection(graph)
        wanted = asked or collection.available(graphs)
        return collection.collection_stats(graphs, wanted)
    asked = _chosen(properties, _PROPERTIES, "one graph")
    graph = as_graph(graph)
    wanted = asked or usual_properties(graph, weighted, sources is not None)
    _refuse_unused(wanted, personalization, sources)
    surfer = starts = None
    if "pagerank" in wanted:
        if (alpha := real_number("alpha", alpha, 0)) >= 1:
            raise InputError(f"alpha must be below 1, not {alpha:g}.")
        tolerance = real_number("tolerance", tolerance, 0, exclusive=True)
        weights = graph._chances(weighted, "PageRank")
        surfer = _Surfer(weights, _restart(graph, personalization), alpha, min(tolerance, 1))
    if not _BY_SOURCE.keys().isdisjoint(wanted):
        starts = centrality.choose_sources(graph, sources, seed)
    return _graph_stats(graph, wanted, surfer, starts)


def usual_properties(graph: Graph, weighted: bool, sampled: bool) -> tuple[str, ...]:
    """Return the properties that apply to a graph and take no more than a few passes over it."""
    signed = weighted and graph._weights is not None and graph._weights.min(initial=0) < 0
    applies = {"strong_components": graph.directed, "pagerank": not signed}
    applies |= dict.fromkeys(_BY_SOURCE, sampled)
    return tuple(name for name in _PROPERTIES if applies.get(name, True))


def _refuse_unused(wanted: tuple[str, ...], personalization: Any, sources: Any) -> None:
    if personalization is not None and "pagerank" not in wanted:
        raise InputError("personalization is for pagerank, which is not among the properties.")
    if sources is not None and _BY_SOURCE.keys().isdisjoint(wanted):
        raise InputError("sources is for closeness and betweenness, and neither is asked for.")


def _restart(graph: Graph, personalization: Any) -> np.ndarray | None:
    if personalization is None:
        return None
    if not isinstance(personalization, Mapping | pd.Series):
        raise InputError(
            f"personalization must map ids to numbers, not be a {type(personalization).__name__}."
        )
    given = [value for _, value in personalization.items()]
    chances = pd.to_numeric(pd.Series(given, dtype=object), errors="coerce").to_numpy(np.float64)
    if not (np.isfinite(chances).all() and chances.min(initial=0) >= 0 and chances.any()):
        raise InputError("personalization needs finite numbers: none below 0, and one above.")
    restart = np.zeros(graph.n_nodes)
    restart[graph._positions(personalization.keys(), "personalization")] = chances / chances.max()
    return restart / restart.sum()


def _chosen(properties: Any, known: tuple[str, ...], subject: str) -> tuple[str, ...] | None:
    if properties is None:
        return None
    names = as_list(properties)
    choices = f"Choose from {', '.join(known)}."
    if not names:
        raise InputError(f"properties is empty. {choices}")
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise InputError(f"{name!r} is not among the properties of {subject}. {choices}")
    return tuple(name for name in known if name in names)


def _graph_stats(
    graph: Graph, wanted: tuple[str, ...], surfer: _Surfer | None, sources: np.ndarray | None
) -> pipeline.Job:
    adjacency, jobs = graph._adjacency, []
    needs = {"upward" if name in _FROM_TRIANGLES else name for name in wanted}
    if pieces := [name for name in _IN_ONE_PIECE if name in needs]:
        shared = {"adjacency": adjacency, "surfer": surfer}
        job = pipeline.map(_piece, pieces, shared=shared, name="graphs_stats", releases_gil=True)
        jobs.append(whole := job.reduce(or_))
        if "upward" in needs:
            counts = triangles.counting_job(adjacency, whole.then(itemgetter("upward")))
            jobs.append(counts.then(partial(_named, "counts")))
    for name, search in _BY_SOURCE.items():
        if name in wanted and sources is not None:
            jobs.append(search(adjacency, sources).then(partial(_named, name)))
    label = partial(_label, graph, wanted)
    return jobs[0].then(label, *jobs[1:]).with_facts(nodes=graph.n_nodes, edges=graph.n_edges)


def _piece(name: str, *, adjacency: Adjacency, surfer: _Surfer | None) -> dict[str, Any]:
    arguments = surfer if surfer and name == "pagerank" else ()
    found = _IN_ONE_PIECE[name](adjacency, *arguments)
    release_scratch(adjacency)
    return {name: found}


def _named(name: str, value: Any) -> dict[str, Any]:
    return {name: value}


def _label(graph: Graph, wanted: tuple[str, ...], *results: dict[str, Any]) -> xr.Dataset:
    found = {name: value for result in results for name, value in result.items()}
    if "counts" in found:
        release_scratch(graph._adjacency)
        found |= triangles.measures(graph._adjacency, found["upward"], found["counts"], wanted)
    variables = {name: (("node",) * found[name].ndim, found[name]) for name in wanted}
    # NetCDF has no booleans.
    attributes = {"nodes": graph.n_nodes, "edges": graph.n_edges, "directed": int(graph.directed)}
    return xr.Dataset(variables, {"node": ("node", graph.nodes.to_numpy())}, attributes)
