"""Statistics of a collection: blocks of graphs are summarised, and the summaries merged."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from shoal import pipeline
from shoal.cluster.errors import InputError
from shoal.tasks.graphs.collection import GraphCollection, Packed
from shoal.tasks.graphs.edge_tables import ascending

PROPERTIES = ("degrees", "edge_labels", "target_mean", "target_std")

# A block closes at whichever limit it meets first.
_BLOCK_GRAPHS = 1 << 13
_BLOCK_ARCS = 1 << 20


class _Moments(NamedTuple):
    size: int
    mean: np.ndarray
    #: The sum of squared distances from the mean. Plain sums of squares would cancel.
    scatter: np.ndarray


def available(collection: GraphCollection) -> tuple[str, ...]:
    """Return the properties for which the collection has the data."""
    packed = collection._packed
    labels = ("edge_labels",) if len(packed.edge_labels) else ()
    return ("degrees", *labels, *(() if packed.targets is None else PROPERTIES[2:]))


def collection_stats(collection: GraphCollection, wanted: tuple[str, ...]) -> pipeline.Job:
    """Return the Job of a collection's Dataset."""
    packed = collection._packed
    needs = {"moments" if name.startswith("target") else name for name in wanted}
    if "moments" in needs:
        _check_targets(packed.targets)
    sizes = {"graphs": len(collection), "nodes": collection.n_nodes}
    summary = pipeline.map(
        _summarise,
        _blocks(packed.arc_offsets),
        shared={"packed": packed, "needs": tuple(sorted(needs))},
        name="graphs_collection",
        releases_gil=True,
    ).reduce(_merge)
    label = partial(_label, wanted=wanted, names=collection._target_names, sizes=sizes)
    return summary.then(label).with_facts(**sizes)


def _check_targets(targets: np.ndarray | None) -> None:
    if targets is None:
        raise InputError("The collection has no targets. Ask only for degrees or edge_labels.")
    if not (finite := np.isfinite(targets)).all():
        raise InputError(
            f"Graph {np.argwhere(~finite)[0, 0]} (counting from 0) has the target "
            f"{targets[~finite][0]}. Leave the graph out, or ask only for degrees or edge_labels."
        )


def _blocks(arc_offsets: np.ndarray) -> list[tuple[int, int]]:
    blocks, start, n_graphs = [], 0, len(arc_offsets) - 1
    while start < n_graphs:
        full = int(np.searchsorted(arc_offsets, arc_offsets[start] + _BLOCK_ARCS))
        blocks.append((start, min(full, start + _BLOCK_GRAPHS, n_graphs)))
        start = blocks[-1][1]
    return blocks


def _summarise(block: tuple[int, int], *, packed: Packed, needs: tuple[str, ...]) -> dict[str, Any]:
    start, stop = block
    summary: dict[str, Any] = {}
    if "degrees" in needs:
        first, end = packed.node_offsets[start], packed.node_offsets[stop]
        arcs = slice(packed.arc_offsets[start], packed.arc_offsets[stop])
        weights = None if packed.weights is None else packed.weights[arcs]
        sums = np.bincount(packed.columns[arcs] - first, weights, minlength=end - first)
        summary["degrees"] = pd.unique(sums.astype(np.int64, copy=False))
    if "edge_labels" in needs:
        labels = packed.edge_labels[packed.label_offsets[start] : packed.label_offsets[stop]]
        summary["edge_labels"] = pd.unique(labels)
    if "moments" in needs and packed.targets is not None:
        targets = packed.targets[start:stop]
        mean = targets.mean(axis=0)
        summary["moments"] = _Moments(len(targets), mean, np.square(targets - mean).sum(axis=0))
    return summary


def _merge(left: dict[str, Any], right: dict[str, Any]) -> dict[str, Any]:
    return {
        name: (_pool if name == "moments" else _union)(left[name], right[name]) for name in left
    }


def _union(left: Any, right: Any) -> Any:
    return pd.unique(np.concatenate([left, right]))


def _pool(left: Any, right: Any) -> Any:
    size, shift = left.size + right.size, right.mean - left.mean
    scatter = left.scatter + right.scatter + shift**2 * (left.size * right.size / size)
    return _Moments(size, left.mean + shift * (right.size / size), scatter)


def _label(
    summary: dict[str, Any], *, wanted: tuple[str, ...], names: Any, sizes: dict[str, int]
) -> xr.Dataset:
    variables: dict[str, Any] = {}
    for name, dimension in (("degrees", "distinct_degree"), ("edge_labels", "distinct_label")):
        if name in summary:
            distinct = summary[name]
            variables[name] = dimension, distinct[ascending(pd.Index(distinct))]
    coordinates = {}
    if moments := summary.get("moments"):
        dimensions = ("target",) * np.ndim(moments.mean)
        variables["target_mean"] = dimensions, moments.mean
        variables["target_std"] = dimensions, np.sqrt(moments.scatter / moments.size)
        if names is not None:
            coordinates["target"] = names.to_numpy()
    return xr.Dataset({name: variables[name] for name in wanted}, coordinates, dict(sizes))
