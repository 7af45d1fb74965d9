"""Statistics of a collection: blocks of graphs are summarised, and the summaries merged."""

from collections import Counter
from functools import partial
from operator import add
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from shoal import pipeline
from shoal._errors import InputError
from shoal.tasks._jit import frozen, kernel
from shoal.tasks.graphs.collection import GraphCollection, Packed, blocks
from shoal.tasks.graphs.edge_table import ascending

PROPERTIES = ("degrees", "degree_counts", "node_labels", "edge_labels", "target_mean", "target_std")

#: What a block must summarise for a property, where that is not the property itself.
_NEEDS = {"degree_counts": "degrees", "target_mean": "moments", "target_std": "moments"}
_DIMENSIONS = {"node_labels": "distinct_node_label", "edge_labels": "distinct_edge_label"}


class _Moments(NamedTuple):
    size: int
    mean: np.ndarray
    #: The sum of squared distances from the mean. Plain sums of squares would cancel.
    scatter: np.ndarray


def available(collection: GraphCollection) -> tuple[str, ...]:
    """Return the properties for which the collection has the data."""
    packed = collection._packed
    has = {
        "node_labels": packed.node_labels is not None,
        "edge_labels": len(packed.edge_labels) > 0,
        "moments": packed.targets is not None,
    }
    return tuple(name for name in PROPERTIES if has.get(_NEEDS.get(name, name), True))


def collection_stats(collection: GraphCollection, wanted: tuple[str, ...]) -> pipeline.Job:
    """Return the Job of a collection's Dataset."""
    packed = collection._packed
    needs = {_NEEDS.get(name, name) for name in wanted}
    if "node_labels" in needs and packed.node_labels is None:
        raise InputError("The collection has no node labels, which come from TU and SDF files.")
    if "moments" in needs:
        _check_targets(packed.targets)
    sizes = {"graphs": len(collection), "nodes": collection.n_nodes}
    summary = pipeline.map(
        _summarise,
        blocks(packed),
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


def _summarise(block: tuple[int, int], *, packed: Packed, needs: tuple[str, ...]) -> dict[str, Any]:
    start, stop = block
    first, end = packed.node_offsets[start], packed.node_offsets[stop]
    summary: dict[str, Any] = {}
    if "degrees" in needs:
        arcs = slice(packed.arc_offsets[start], packed.arc_offsets[stop])
        if packed.weights is None:
            counts = _count_degrees(packed.columns[arcs], first, end - first)
            degrees = np.flatnonzero(counts)
            counts = counts[degrees]
        else:
            sums = np.bincount(packed.columns[arcs] - first, packed.weights[arcs], end - first)
            degrees, counts = np.unique(sums.astype(np.int64), return_counts=True)
        summary["degrees"] = Counter(dict(zip(degrees.tolist(), counts.tolist(), strict=True)))
    if "node_labels" in needs and packed.node_labels is not None:
        summary["node_labels"] = _distinct(packed.node_labels[first:end].ravel())
    if "edge_labels" in needs:
        labels = slice(packed.label_offsets[start], packed.label_offsets[stop])
        summary["edge_labels"] = _distinct(packed.edge_labels[labels])
    if "moments" in needs and packed.targets is not None:
        targets = packed.targets[start:stop]
        mean = targets.mean(axis=0)
        summary["moments"] = _Moments(len(targets), mean, np.square(targets - mean).sum(axis=0))
    return summary


def _distinct(labels: np.ndarray) -> np.ndarray:
    if labels.dtype == np.int64 and (bits := int(_small_values(frozen(labels)))):
        return np.array([label for label in range(64) if bits >> label & 1], np.int64)
    return pd.unique(labels)


@kernel
def _small_values(labels: np.ndarray) -> Any:
    """Return a bit for each label, as long as all are from 0 to 63, as most are; or else 0."""
    bits = joined = np.uint64(0)
    for place in range(len(labels)):
        label = np.uint64(labels[place])
        bits |= np.uint64(1) << (label & np.uint64(63))
        joined |= label
    return bits if joined < 64 else np.uint64(0)


@kernel
def _count_degrees(columns: np.ndarray, first: int, n_nodes: int) -> np.ndarray:
    """Return how many nodes have each number of arcs."""
    degrees = np.zeros(n_nodes, np.uint32)
    for arc in range(len(columns)):
        degrees[np.uint64(columns[arc] - first)] += 1
    highest = np.uint32(0)
    for node in range(n_nodes):
        highest = max(highest, degrees[node])
    counts = np.zeros(highest + 1, np.int64)
    for node in range(n_nodes):
        counts[degrees[node]] += 1
    return counts


def _merge(left: dict[str, Any], right: dict[str, Any]) -> dict[str, Any]:
    ways: dict[str, Any] = {"moments": _pool, "degrees": add}
    return {name: ways.get(name, _union)(left[name], right[name]) for name in left}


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
    if "degrees" in summary:
        degrees, counts = np.array(sorted(summary["degrees"].items()), np.int64).reshape(-1, 2).T
        variables["degrees"] = "distinct_degree", degrees
        variables["degree_counts"] = "distinct_degree", counts
    for name, dimension in _DIMENSIONS.items():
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
