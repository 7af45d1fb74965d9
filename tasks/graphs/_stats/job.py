"""`stats`: builds the Job that computes what is asked for, and only that."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from operator import itemgetter, or_
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from shoal import pipeline
from shoal.tasks.graphs._stats import centrality, triangles
from shoal.tasks.graphs._stats.assortativity import assortativity
from shoal.tasks.graphs._stats.communities import leiden
from shoal.tasks.graphs._stats.components import strong_components, weak_components
from shoal.tasks.graphs._stats.cores import core_numbers
from shoal.tasks.graphs._stats.pagerank import pagerank
from shoal.tasks.graphs._stats.properties import BY_SOURCE, FROM_TRIANGLES, OF_A_COLLECTION, chosen
from shoal.tasks.graphs._stats.request import (
    Request,
    Work,
    checked,
    possible_properties,
    refuse_unused,
    work_for,
)
from shoal.tasks.graphs.adjacency import Adjacency, release_scratch
from shoal.tasks.graphs.graph import Outline
from shoal.tasks.graphs.lengths import weighed_by, with_strengths
from shoal.tasks.graphs.source import (
    InMemory,
    Scan,
    Source,
    derived,
    finished,
    is_collection,
    one_graph,
)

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
    "in_degree": Adjacency.in_degrees,
    "out_degree": Adjacency.out_degrees,
}

#: Each property's value for every node, or its one value.
Found = dict[str, np.ndarray]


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
    lengths: str | None = None,
    resolution: float = 1.0,
    seed: int = 0,
) -> pipeline.Job:
    """Describe one graph, or a collection of graphs.

    Parameters
    ----------
    graph : Graph, GraphCollection, anything that builds one, or the job of `scan`
        A list is taken as a collection. A sparse matrix, a DataFrame of edges or a graph of
        networkx or igraph is taken as one graph.
    properties : str or list of str, optional
        For one graph, with networkx's meanings and without loops: ``degree``, ``in_degree``,
        ``out_degree``, ``triangles``, ``clustering``, ``components``, ``strong_components``,
        ``core_number``, ``pagerank``, ``communities``, ``closeness`` and ``betweenness`` (a value
        for each node), ``transitivity``, ``assortativity`` and ``modularity``. Components and
        communities are numbered from 0, the largest. In a directed graph, degree and core number
        count arcs in plus arcs out, assortativity pairs a source's out-degree with its target's
        in-degree, closeness measures the paths that lead to a node, and triangles and components
        ignore direction. For a collection: the distinct ``degrees`` (its matrices' column sums,
        cut to integers) with their ``degree_counts``, the distinct ``node_labels`` and
        ``edge_labels``, and each target's ``target_mean`` and ``target_std`` (``ddof=0``).
        By default, all that apply, except communities, and except closeness and betweenness
        unless `sources` is given. PageRank does not apply if a weight is negative.
    alpha : float
        PageRank's chance of following an arc and not restarting, from 0 to below 1.
    personalization : dict or Series, optional
        The relative chance of restarting at each id. Ids that are left out have none. A dead end
        restarts too.
    weighted : bool
        Whether PageRank and communities take the graph's weights as the strengths of its edges.
    tolerance : float
        PageRank stops when a sweep changes the scores by less than this, summed over all nodes.
    sources : int or list of ids, optional
        Estimate closeness and betweenness from this many random nodes, or from these. A node's
        value is then its average over the sources other than itself.
    lengths : str, optional
        What closeness and betweenness take as the edges' lengths, as in `shortest_paths`. By
        default they count hops. Paths within a relative 1e-12 are equally short. Betweenness
        refuses a length of 0.
    resolution : float
        Above 1 gives smaller communities, and below 1 larger ones. ``modularity`` is at this
        resolution, and is NaN for a graph without edges.
    seed : int
        Chooses the random sources, and the order in which communities are searched.

    Returns
    -------
    Job
        Computes an `xarray.Dataset` with a variable for each property. Its ``node`` coordinate
        holds the graph's own ids, and its attributes are the counts of ``nodes`` and ``edges``.

    Notes
    -----
    Clustering is 0 below degree 2, and assortativity is NaN if the degrees never vary. Closeness
    and betweenness are normalised. In a directed graph, modularity is the directed form.

    Examples
    --------
    >>> from shoal.tasks.graphs import Graph
    >>> friends = Graph([("ann", "bo"), ("bo", "cy"), ("cy", "ann"), ("cy", "di")])
    >>> stats(friends, "triangles").compute(scheduler="sync").triangles.values.tolist()
    [1, 1, 1, 0]
    """
    request = Request(
        properties, alpha, personalization, weighted, tolerance, sources, seed, lengths, resolution
    )
    if is_collection(graph):
        from shoal.tasks.graphs._stats.collection import collection_stats

        hint = " (for a list of edges, use graphs.Graph(edges))" * isinstance(graph, list | tuple)
        asked = chosen(properties, OF_A_COLLECTION, f"a collection{hint}")
        refuse_unused(request, ())
        return collection_stats(graph, asked)
    return graph_stats(graph, request, _as_dataset)


def graph_stats(
    graph: Any, request: Request, label: Callable[[Outline, Found], Any]
) -> pipeline.Job:
    """Return the Job of what `label` makes of one graph's statistics."""
    request = checked(request)
    own, possible = weighed_by(graph, request.lengths), possible_properties(request)
    source = one_graph(with_strengths(graph, request.lengths))
    with_lengths = own or source
    outline: Any = source.outline
    if own:
        outline = outline._replace(shortest=own.outline.shortest)
    work = derived(outline, partial(work_for, request))
    if isinstance(source, Scan):
        jobs = _scanned_passes(source, work, request)
    else:
        jobs = _passes(source, work, request)
    for name in BY_SOURCE:
        if name in possible:
            jobs.append(_centrality(name, with_lengths, work, request.lengths is not None))
    if "communities" in possible:
        jobs.append(_communities(source, work, request))
    job = finished(work, partial(_finish, label), *jobs, name="graphs_stats")
    return job if isinstance(source, Scan) else job.with_facts(**source.sizes)


def _centrality(name: str, source: Source, work: Any, by_length: bool) -> pipeline.Job:
    blocks = derived(work, partial(_blocks_of_sources, name, by_length))
    return centrality.sums(name, source, blocks, by_length).then(partial(_named, name))


def _communities(source: Source, work: Any, request: Request) -> pipeline.Job:
    settings = derived(work, partial(_leiden_settings, request))
    uses = ["adjacency", "weights"] if request.weighted else ["adjacency"]
    return source.over(_leiden, settings, uses, "graphs_communities").reduce(or_)


def _passes(source: InMemory, work: Work, request: Request) -> list[pipeline.Job]:
    """Return the jobs of all that needs no sources. Few stages suit a graph that is at hand."""
    if not (pieces := _pieces(work)):
        return []
    graph, surfer = source.loaded, _surfer(request, work)
    surfer = surfer._replace(weights=graph._weights) if surfer and request.weighted else surfer
    whole = source.over(_piece, pieces, ["adjacency"], "graphs_stats", surfer=surfer).reduce(or_)
    if "upward" not in pieces:
        return [whole]
    counts = triangles.counts_of(source, whole.then(itemgetter("upward")))
    return [whole, counts.then(partial(_from_triangles, graph._adjacency, work.wanted), whole)]


def _scanned_passes(scan: Scan, work: pipeline.Job, request: Request) -> list[pipeline.Job]:
    """Do the same, but keep all that is as large as the graph on the workers."""
    jobs, possible = [], possible_properties(request)
    if not _IN_ONE_PIECE.keys().isdisjoint(possible):
        pieces, surfer = work.then(_pieces_but_upward), work.then(partial(_surfer, request))
        uses = ["adjacency", "weights"] if request.weighted else ["adjacency"]
        jobs.append(scan.over(_piece, pieces, uses, "graphs_stats", surfer=surfer).reduce(or_))
    if not set(FROM_TRIANGLES).isdisjoint(possible):
        upward = scan.once(_ranked, "upward", ["adjacency"], "graphs_ranks")
        shared: Any = {"upward": upward, "counts": triangles.counts_of(scan, upward)}
        measured = scan.over(_measured, [possible], ["adjacency"], "graphs_clustering", **shared)
        jobs.append(measured.reduce(or_))
    return jobs


def _pieces(work: Work) -> list[str]:
    needs = {"upward" if name in FROM_TRIANGLES else name for name in work.wanted}
    return [name for name in _IN_ONE_PIECE if name in needs]


def _pieces_but_upward(work: Work) -> list[str]:
    return [name for name in _IN_ONE_PIECE if name in work.wanted]


def _surfer(request: Request, work: Work) -> _Surfer | None:
    surfer = _Surfer(None, work.restart, request.alpha, request.tolerance)
    return surfer if "pagerank" in work.wanted else None


def _blocks_of_sources(name: str, by_length: bool, work: Work) -> list[np.ndarray]:
    return centrality.blocks(name, work.outline, work.sources, by_length)


def _leiden_settings(request: Request, _: Work) -> list[tuple[float, int]]:
    """Return the one item of Leiden's stage, which for a scan waits until the graph is checked."""
    return [(request.resolution, request.seed)]


def _leiden(
    settings: tuple[float, int], *, adjacency: Adjacency, weights: np.ndarray | None = None
) -> Found:
    communities, modularity = leiden(adjacency, weights, *settings)
    release_scratch(adjacency)
    return {"communities": communities, "modularity": np.asarray(modularity)}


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


def _finish(label: Callable[[Outline, Found], Any], work: Work, *results: dict[str, Any]) -> Any:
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
