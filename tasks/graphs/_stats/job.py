"""`stats`: checks what is asked for, and builds the Job that computes only that."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from operator import itemgetter, or_
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from shoal import pipeline
from shoal._errors import InputError, real_number, whole_number
from shoal.tasks.graphs._stats import centrality, triangles
from shoal.tasks.graphs._stats.assortativity import assortativity
from shoal.tasks.graphs._stats.components import strong_components, weak_components
from shoal.tasks.graphs._stats.cores import core_numbers
from shoal.tasks.graphs._stats.pagerank import pagerank
from shoal.tasks.graphs._stats.properties import (
    BY_SOURCE,
    FROM_TRIANGLES,
    OF_A_COLLECTION,
    OF_ONE_GRAPH,
    chosen,
)
from shoal.tasks.graphs.adjacency import Adjacency, release_scratch
from shoal.tasks.graphs.graph import Outline, true_or_false
from shoal.tasks.graphs.source import InMemory, Scan, derived, finished, is_collection, one_graph

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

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

#: Each property's value for every node, or its one value.
Found = dict[str, np.ndarray]


class _Surfer(NamedTuple):
    """PageRank's arguments after the rows."""

    weights: np.ndarray | None
    restart: np.ndarray | None
    alpha: float
    tolerance: float


class Request(NamedTuple):
    """The arguments of `stats`, for one graph."""

    properties: Any = None
    alpha: float = 0.85
    personalization: Any = None
    weighted: bool = True
    tolerance: float = 1e-9
    sources: Any = None
    seed: int = 0


class _Work(NamedTuple):
    """What a request comes to, for the graph at hand."""

    outline: Outline
    wanted: tuple[str, ...]
    surfer: _Surfer | None
    sources: Any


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
    graph : Graph, GraphCollection, anything that builds one, or the job of `scan`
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
    >>> from shoal.tasks.graphs import Graph
    >>> friends = Graph([("ann", "bo"), ("bo", "cy"), ("cy", "ann"), ("cy", "di")])
    >>> stats(friends, "triangles").compute(scheduler="sync").triangles.values.tolist()
    [1, 1, 1, 0]
    """
    if is_collection(graph):
        from shoal.tasks.graphs._stats.collection import collection_stats

        asked = chosen(properties, OF_A_COLLECTION, "a collection")
        _refuse_unused((), personalization, sources)
        return collection_stats(graph, asked)
    request = Request(properties, alpha, personalization, weighted, tolerance, sources, seed)
    return graph_stats(graph, request, _as_dataset)


def graph_stats(
    graph: Any, request: Request, label: Callable[[Outline, Found], Any]
) -> pipeline.Job:
    """Return the Job of what `label` makes of one graph's statistics."""
    request = _checked(request)
    source, possible = one_graph(graph), possible_properties(request)
    work = derived(source.outline, partial(_work_for, request))
    if isinstance(source, Scan):
        jobs = _scanned_passes(source, work, possible, request.weighted)
    else:
        jobs = _passes(source, work, request.weighted)
    for name in BY_SOURCE:
        if name in possible:
            blocks = derived(work, partial(_blocks_of_sources, name))
            jobs.append(centrality.sums(name, source, blocks).then(partial(_named, name)))
    job = finished(work, partial(_finish, label), *jobs)
    return job if isinstance(source, Scan) else job.with_facts(**source.sizes)


def possible_properties(request: Request) -> tuple[str, ...]:
    """Return the properties asked for, or else those that take only a few passes over a graph."""
    usual = (x for x in OF_ONE_GRAPH if request.sources is not None or x not in BY_SOURCE)
    return chosen(request.properties, OF_ONE_GRAPH, "one graph") or tuple(usual)


def _checked(request: Request) -> Request:
    """Refuse what is wrong for any graph."""
    request = request._replace(properties=chosen(request.properties, OF_ONE_GRAPH, "one graph"))
    possible = possible_properties(request)
    _refuse_unused(possible, request.personalization, request.sources)
    if not set(BY_SOURCE).isdisjoint(possible):
        request = request._replace(seed=whole_number("seed", request.seed))
    if "pagerank" not in possible:
        return request
    if (alpha := real_number("alpha", request.alpha, 0)) >= 1:
        raise InputError(f"alpha must be below 1, not {alpha:g}.")
    return request._replace(
        alpha=alpha,
        weighted=true_or_false("weighted", request.weighted),
        tolerance=min(real_number("tolerance", request.tolerance, 0, exclusive=True), 1),
    )


def _work_for(request: Request, outline: Outline) -> _Work:
    wanted, surfer, sources = possible_properties(request), None, None
    if request.properties is None:
        is_signed = request.weighted and outline.negative is not None
        applies = {"strong_components": outline.directed, "pagerank": not is_signed}
        wanted = tuple(name for name in wanted if applies.get(name, True))
        _refuse_unused(wanted, request.personalization, request.sources)
    if "pagerank" in wanted:
        if request.weighted:
            outline.check_chances("PageRank")
        restart = _restart(outline, request.personalization)
        surfer = _Surfer(None, restart, request.alpha, request.tolerance)
    if not set(BY_SOURCE).isdisjoint(wanted):
        sources = centrality.choose_sources(outline, request.sources, request.seed)
    return _Work(outline, wanted, surfer, sources)


def _refuse_unused(wanted: tuple[str, ...], personalization: Any, sources: Any) -> None:
    if personalization is not None and "pagerank" not in wanted:
        raise InputError("personalization is for pagerank, which is not among the properties.")
    if sources is not None and set(BY_SOURCE).isdisjoint(wanted):
        raise InputError("sources is for closeness and betweenness, and neither is asked for.")


def _restart(graph: Outline, personalization: Any) -> np.ndarray | None:
    if personalization is None:
        return None
    import pandas as pd

    if not isinstance(personalization, Mapping | pd.Series):
        raise InputError(
            f"personalization must map ids to numbers, not be a {type(personalization).__name__}."
        )
    given = [value for _, value in personalization.items()]
    chances = pd.to_numeric(pd.Series(given, dtype=object), errors="coerce").to_numpy(np.float64)
    if not (np.isfinite(chances).all() and chances.min(initial=0) >= 0 and chances.any()):
        raise InputError("personalization needs finite numbers: none below 0, and one above.")
    restart = np.zeros(graph.n_nodes)
    restart[graph.positions(personalization.keys(), "personalization")] = chances / chances.max()
    return restart / restart.sum()


def _passes(source: InMemory, work: _Work, weighted: bool) -> list[pipeline.Job]:
    """Return the jobs of all that needs no sources. Few stages suit a graph that is at hand."""
    if not (pieces := _pieces(work)):
        return []
    graph, surfer = source.loaded, work.surfer
    surfer = surfer._replace(weights=graph._weights) if surfer and weighted else surfer
    whole = source.over(_piece, pieces, ["adjacency"], "graphs_stats", surfer=surfer).reduce(or_)
    if "upward" not in pieces:
        return [whole]
    counts = triangles.counts_of(source, whole.then(itemgetter("upward")))
    return [whole, counts.then(partial(_from_triangles, graph._adjacency, work.wanted), whole)]


def _scanned_passes(
    scan: Scan, work: pipeline.Job, possible: tuple[str, ...], weighted: bool
) -> list[pipeline.Job]:
    """Do the same, but keep all that is as large as the graph on the workers."""
    jobs = []
    if not _IN_ONE_PIECE.keys().isdisjoint(possible):
        pieces, surfer = work.then(_pieces_but_upward), work.then(itemgetter(2))
        uses = ["adjacency", "weights"] if weighted else ["adjacency"]
        jobs.append(scan.over(_piece, pieces, uses, "graphs_stats", surfer=surfer).reduce(or_))
    if not set(FROM_TRIANGLES).isdisjoint(possible):
        upward = scan.once(_ranked, "upward", ["adjacency"], "graphs_ranks")
        shared: Any = {"upward": upward, "counts": triangles.counts_of(scan, upward)}
        measured = scan.over(_measured, [possible], ["adjacency"], "graphs_clustering", **shared)
        jobs.append(measured.reduce(or_))
    return jobs


def _pieces(work: _Work) -> list[str]:
    needs = {"upward" if name in FROM_TRIANGLES else name for name in work.wanted}
    return [name for name in _IN_ONE_PIECE if name in needs]


def _pieces_but_upward(work: _Work) -> list[str]:
    return [name for name in _IN_ONE_PIECE if name in work.wanted]


def _blocks_of_sources(name: str, work: _Work) -> list[np.ndarray]:
    return centrality.blocks(name, work.outline, work.sources)


def _piece(
    name: str, *, adjacency: Adjacency, surfer: _Surfer | None, weights: np.ndarray | None = None
) -> dict[str, Any]:
    surfer = surfer._replace(weights=weights) if surfer and weights is not None else surfer
    arguments = surfer if surfer and name == "pagerank" else ()
    found = _IN_ONE_PIECE[name](adjacency, *arguments)
    release_scratch(adjacency)
    return {name: found}


def _ranked(name: str, *, adjacency: Adjacency) -> triangles.Upward:
    return _piece(name, adjacency=adjacency, surfer=None)[name]


def _measured(
    wanted: tuple[str, ...], *, adjacency: Adjacency, upward: triangles.Upward, counts: np.ndarray
) -> Found:
    release_scratch(adjacency)
    return triangles.measures(adjacency, upward, counts, wanted)


def _from_triangles(
    adjacency: Adjacency, wanted: tuple[str, ...], counts: np.ndarray, pieces: dict[str, Any]
) -> Found:
    return _measured(wanted, adjacency=adjacency, upward=pieces["upward"], counts=counts)


def _named(name: str, value: Any) -> dict[str, Any]:
    return {name: value}


def _finish(label: Callable[[Outline, Found], Any], work: _Work, *results: dict[str, Any]) -> Any:
    found = {name: value for result in results for name, value in result.items()}
    for name in found.keys() & BY_SOURCE:
        found[name] = centrality.scaled(name, work.sources, found[name])
    return label(work.outline, {name: found[name] for name in work.wanted})


def _as_dataset(graph: Outline, found: Found) -> xr.Dataset:
    import xarray as xr

    variables = {name: (("node",) * values.ndim, values) for name, values in found.items()}
    ids = graph.ids if isinstance(graph.ids, np.ndarray) else graph.ids.to_numpy()
    # NetCDF has no booleans.
    attributes = {"nodes": graph.n_nodes, "edges": graph.n_edges, "directed": int(graph.directed)}
    return xr.Dataset(variables, {"node": ("node", ids)}, attributes)
