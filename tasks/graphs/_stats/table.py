"""`table`: a row for each graph of a collection. A block of graphs is counted as one graph."""

from functools import partial
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from shoal import pipeline
from shoal._errors import InputError
from shoal.tasks.graphs._stats import triangles
from shoal.tasks.graphs._stats.components import weak_components
from shoal.tasks.graphs.adjacency import from_edges
from shoal.tasks.graphs.collection import GraphCollection, Packed, blocks

_COLUMNS = ("nodes", "edges", "max_degree", "triangles", "average_clustering", "components")


def table(collection: Any) -> pipeline.Job:
    """Describe each graph of a collection, ignoring direction, weights and loops.

    Parameters
    ----------
    collection : GraphCollection, or a list that builds one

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
    if not isinstance(collection, list | tuple | GraphCollection):
        raise InputError(
            f"table describes a collection of graphs, not a {type(collection).__name__}. "
            "For one graph's nodes, use graphs.stats(graph).compute().to_dataframe()."
        )
    if not isinstance(collection, GraphCollection):
        collection = GraphCollection(collection)
    packed = collection._packed
    rows = pipeline.map(
        _describe, blocks(packed), shared={"packed": packed}, name="graphs_table", releases_gil=True
    ).reduce(add)
    return rows.then(partial(_label, collection)).with_facts(graphs=len(collection))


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


def _label(collection: GraphCollection, parts: list[pd.DataFrame]) -> pd.DataFrame:
    rows = pd.concat(parts, ignore_index=True)
    if (targets := collection._packed.targets) is not None:
        names = collection._target_names
        if names is None:
            numbered = [f"target_{number}" for number in range(targets[0].size)]
            names = numbered if targets.ndim > 1 else ["target"]
        names = [f"target_{name}" if name in _COLUMNS else name for name in names]
        values = pd.DataFrame(targets.reshape(len(rows), -1), columns=names, copy=True)
        rows = pd.concat([rows, values], axis="columns")
    return rows.set_axis(collection.names)
