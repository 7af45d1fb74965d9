"""`stats`: checks what is asked for, and builds the Job that computes only that."""

from collections.abc import Iterable
from functools import partial
from operator import itemgetter
from typing import Any

import xarray as xr

from shoal import pipeline
from shoal.cluster.errors import InputError
from shoal.tasks.graphs import collection_statistics, triangles
from shoal.tasks.graphs.adjacency import Adjacency
from shoal.tasks.graphs.collection import GraphCollection
from shoal.tasks.graphs.components import weak_components
from shoal.tasks.graphs.graph import Graph

_FROM_TRIANGLES = ("triangles", "clustering", "transitivity")
_IN_ONE_PIECE = {"degree": Adjacency.degrees, "components": weak_components}
_PROPERTIES = ("degree", *_FROM_TRIANGLES, "components")


def stats(graph: Any, properties: str | Iterable[str] | None = None) -> pipeline.Job:
    """Describe one graph, or a collection of graphs.

    Parameters
    ----------
    graph : Graph, GraphCollection, or anything that builds one
        A list is taken as a collection. A sparse matrix, a networkx graph or a DataFrame of edges
        is taken as one graph.
    properties : str or list of str, optional
        For one graph: ``degree``, ``triangles``, ``clustering`` and ``components`` (a value for
        each node) and ``transitivity``, with networkx's meanings, ignoring weights and loops.
        Components are numbered from 0, the largest. For a collection: the distinct ``degrees`` and
        ``edge_labels``, and each target's ``target_mean`` and ``target_std`` (``ddof=0``).
        By default, all that apply.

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
        asked = _chosen(properties, collection_statistics.PROPERTIES, "a collection")
        collection = graph if isinstance(graph, GraphCollection) else GraphCollection(graph)
        wanted = asked or collection_statistics.available(collection)
        return collection_statistics.collection_stats(collection, wanted)
    wanted = _chosen(properties, _PROPERTIES, "one graph") or _PROPERTIES
    return _graph_stats(graph if isinstance(graph, Graph) else Graph(graph), wanted)


def _chosen(properties: Any, known: tuple[str, ...], subject: str) -> tuple[str, ...] | None:
    if properties is None:
        return None
    is_list = isinstance(properties, Iterable) and not isinstance(properties, str)
    names = list(properties) if is_list else [properties]
    choices = f"Choose from {', '.join(known)}."
    if not names:
        raise InputError(f"properties is empty. {choices}")
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise InputError(f"{name!r} is not among the properties of {subject}. {choices}")
    return tuple(name for name in known if name in names)


def _graph_stats(graph: Graph, wanted: tuple[str, ...]) -> pipeline.Job:
    jobs: dict[str, pipeline.Job] = {}
    if not set(wanted).isdisjoint(_FROM_TRIANGLES):
        jobs |= triangles.counting_jobs(graph._adjacency)
    for name, function in _IN_ONE_PIECE.items():
        if name in wanted:
            shared = {"adjacency": graph._adjacency, "function": function}
            job = pipeline.map(_apply, [0], shared=shared, name=f"graphs_{name}", releases_gil=True)
            jobs[name] = job.then(itemgetter(0))
    first, *others = jobs.values()
    label = partial(_label, graph, wanted, tuple(jobs))
    return first.then(label, *others).with_facts(nodes=graph.n_nodes, edges=graph.n_edges)


def _apply(_: int, *, adjacency: Adjacency, function: Any) -> Any:
    return function(adjacency)


def _label(
    graph: Graph, wanted: tuple[str, ...], names: tuple[str, ...], *results: Any
) -> xr.Dataset:
    found = dict(zip(names, results, strict=True))
    if "counts" in found:
        found |= triangles.measures(graph._adjacency, found["upward"], found["counts"])
    variables = {name: (("node",) * found[name].ndim, found[name]) for name in wanted}
    # NetCDF has no booleans.
    attributes = {"nodes": graph.n_nodes, "edges": graph.n_edges, "directed": int(graph.directed)}
    return xr.Dataset(variables, {"node": ("node", graph.nodes.to_numpy())}, attributes)
