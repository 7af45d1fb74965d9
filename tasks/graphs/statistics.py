"""`stats`: checks what is asked for, and builds the Job that computes only that."""

from collections.abc import Iterable
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from shoal import pipeline
from shoal.cluster.errors import InputError
from shoal.tasks.graphs import collection_statistics, triangles
from shoal.tasks.graphs.adjacency import Adjacency
from shoal.tasks.graphs.collection import GraphCollection
from shoal.tasks.graphs.components import weak_components
from shoal.tasks.graphs.graph import Graph

_FROM_TRIANGLES = ("triangles", "clustering", "transitivity")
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
    shared = {"adjacency": graph._adjacency}
    earlier: dict[str, pipeline.Job] = {}
    if "components" in wanted:
        earlier["components"] = pipeline.map(
            _find_components, [0], shared=shared, name="graphs_components", releases_gil=True
        ).then(itemgetter(0))
    if not set(wanted).isdisjoint(_FROM_TRIANGLES):
        earlier |= triangles.counting_jobs(graph._adjacency)
    variables = pipeline.map(
        _gather, [wanted], shared=shared | earlier, name="graphs_stats", releases_gil=True
    )
    sizes = {"nodes": graph.n_nodes, "edges": graph.n_edges}
    # NetCDF has no booleans.
    attributes = sizes | {"directed": int(graph.directed)}
    label = partial(_label, nodes=graph.nodes, attributes=attributes)
    return variables.then(label).with_facts(**sizes)


def _find_components(_: int, *, adjacency: Adjacency) -> np.ndarray:
    return weak_components(adjacency)


def _gather(wanted: tuple[str, ...], *, adjacency: Adjacency, **earlier: Any) -> dict[str, Any]:
    found = {}
    if "degree" in wanted:
        found["degree"] = adjacency.degrees()
    if "components" in earlier:
        found["components"] = earlier["components"].copy()  # Shared inputs are read-only.
    if "counts" in earlier:
        found |= triangles.measures(adjacency, earlier["upward"], earlier["counts"])
    return {name: found[name] for name in wanted}


def _label(
    results: list[dict[str, np.ndarray]], *, nodes: pd.Index, attributes: dict[str, int]
) -> xr.Dataset:
    variables = {name: (("node",) * values.ndim, values) for name, values in results[0].items()}
    return xr.Dataset(variables, {"node": ("node", nodes.to_numpy())}, dict(attributes))
