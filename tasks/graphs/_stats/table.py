"""`table`: a row for each graph of a collection. A block of graphs is counted as one graph."""

from functools import partial
from operator import add, attrgetter
from typing import Any

import numpy as np
import pandas as pd

from shoal import pipeline
from shoal._errors import InputError
from shoal.tasks.graphs._stats import triangles
from shoal.tasks.graphs._stats.collection import as_collection
from shoal.tasks.graphs._stats.components import weak_components
from shoal.tasks.graphs.adjacency import from_edges
from shoal.tasks.graphs.collection import CollectionOutline, GraphCollection, Packed
from shoal.tasks.graphs.source import Scan, derived, finished

_COLUMNS = ("nodes", "edges", "max_degree", "triangles", "average_clustering", "components")


def table(collection: Any) -> pipeline.Job:
    """Describe each graph of a collection, ignoring direction, weights and loops.

    Parameters
    ----------
    collection : GraphCollection, a list that builds one, or the job of `scan`

    Returns
    -------
    Job
        Computes a DataFrame with a row for each graph: ``nodes``, ``edges``, ``max_degree``,
        ``triangles``, ``average_clustering`` and ``components``, then the graph's targets. The
        index is the graphs' titles or ids in their file, or else their positions.

    Examples
    --------
    >>> bond = ([[0, 1], [1, 0]], None, None)
    >>> table([bond, bond]).compute(scheduler="sync").edges.tolist()
    [1, 1]
    """
    is_scanned = isinstance(collection, Scan) and collection.is_collection
    if not (is_scanned or isinstance(collection, list | tuple | GraphCollection)):
        raise InputError(
            f"table describes a collection of graphs, not a {type(collection).__name__}. "
            "For one graph's nodes, use graphs.stats(graph).compute().to_dataframe()."
        )
    source = as_collection(collection)
    blocks = derived(source.outline, attrgetter("blocks"))
    rows = source.over(_describe, blocks, ["packed"], "graphs_table").reduce(add)
    job = finished(source.outline, _label, rows)
    return job if isinstance(source, Scan) else job.with_facts(graphs=len(source.loaded))


def _describe(block: tuple[int, int], *, packed: Packed) -> list[pd.DataFrame]:
    start, stop = block
    first, sizes = packed.node_offsets[start], np.diff(packed.node_offsets[start : stop + 1])
    arcs = slice(packed.arc_offsets[start], packed.arc_offsets[stop])
    ends = packed.rows[arcs] - first, packed.columns[arcs] - first
    adjacency, _ = from_edges(sizes.sum(), *ends, None, directed=False)
    upward = triangles.rank(adjacency)
    counts = triangles.count((0, 1), upward=upward)
    found = triangles.measures(adjacency, upward, counts, ("triangles", "clustering"))

    owners, degrees = np.arange(len(sizes)).repeat(sizes), adjacency.degrees()
    highest = np.zeros(len(sizes), np.int64)
    np.maximum.at(highest, owners, degrees)
    components = weak_components(adjacency)
    component_owners = np.empty(components.max(initial=-1) + 1, np.int64)
    component_owners[components] = owners
    totals = partial(np.bincount, owners, minlength=len(sizes))
    columns = (
        sizes,
        totals(degrees).astype(np.int64) // 2,
        highest,
        totals(found["triangles"]).astype(np.int64) // 3,
        totals(found["clustering"]) / np.maximum(sizes, 1),
        np.bincount(component_owners, minlength=len(sizes)),
    )
    return [pd.DataFrame(dict(zip(_COLUMNS, columns, strict=True)))]


def _label(collection: CollectionOutline, parts: list[pd.DataFrame]) -> pd.DataFrame:
    rows = pd.concat(parts, ignore_index=True)
    if (targets := collection.targets) is not None:
        names = collection.target_names
        if names is None:
            numbered = [f"target_{number}" for number in range(targets[0].size)]
            names = numbered if targets.ndim > 1 else ["target"]
        names = [f"target_{name}" if name in _COLUMNS else name for name in names]
        values = pd.DataFrame(targets.reshape(len(rows), -1), columns=names, copy=True)
        rows = pd.concat([rows, values], axis="columns")
    return rows.set_axis(collection.names)
