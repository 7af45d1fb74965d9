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
from shoal.tasks._jit import frozen, kernel, warm_up
from shoal.tasks.graphs._stats.properties import OF_A_COLLECTION
from shoal.tasks.graphs.collection import CollectionOutline, GraphCollection, Packed
from shoal.tasks.graphs.edge_table import ascending
from shoal.tasks.graphs.source import InMemory, Scan, Source, derived, finished

#: What a block must summarise for a property, where that is not the property itself.
_NEEDS = {"degree_counts": "degrees", "target_mean": "moments", "target_std": "moments"}
_DIMENSIONS = {"node_labels": "distinct_node_label", "edge_labels": "distinct_edge_label"}


class _Work(NamedTuple):
    outline: CollectionOutline
    wanted: tuple[str, ...]


class _Moments(NamedTuple):
    size: int
    mean: np.ndarray
    #: The sum of squared distances from the mean. Plain sums of squares would cancel.
    scatter: np.ndarray


def as_collection(graphs: Any) -> Source:
    """Return the source of a scan, a `GraphCollection` or a list that builds one."""
    if isinstance(graphs, Scan):
        return graphs
    return InMemory(graphs if isinstance(graphs, GraphCollection) else GraphCollection(graphs))


def collection_stats(graphs: Any, asked: tuple[str, ...] | None) -> pipeline.Job:
    """Return the Job of a collection's Dataset."""
    source = as_collection(graphs)
    work = derived(source.outline, partial(_work_for, asked))
    blocks, needs = derived(work, _blocks), derived(work, _needs)
    summary = source.over(_summarise, blocks, ["packed"], "graphs_collection", needs=needs)
    job = finished(work, _label, summary.reduce(_merge))
    return job if isinstance(source, Scan) else job.with_facts(**_sizes(source.outline))


def _work_for(asked: tuple[str, ...] | None, outline: CollectionOutline) -> _Work:
    has = {
        "node_labels": outline.has_node_labels,
        "edge_labels": outline.has_edge_labels,
        "moments": outline.targets is not None,
    }
    usual = tuple(name for name in OF_A_COLLECTION if has.get(_NEEDS.get(name, name), True))
    work = _Work(outline, asked or usual)
    if "node_labels" in _needs(work) and not outline.has_node_labels:
        raise InputError("The collection has no node labels, which come from TU and SDF files.")
    if "moments" in _needs(work):
        _check_targets(outline.targets)
    return work


def _blocks(work: _Work) -> list[tuple[int, int]]:
    return work.outline.blocks


def _needs(work: _Work) -> tuple[str, ...]:
    return tuple(sorted({_NEEDS.get(name, name) for name in work.wanted}))


def _sizes(outline: CollectionOutline) -> dict[str, int]:
    return {"graphs": len(outline.names), "nodes": outline.n_nodes}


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


@warm_up
def warm_collections() -> None:
    _small_values(frozen([0], np.int64))
    _count_degrees(frozen([0], np.uint32), 0, 1)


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


def _label(work: _Work, summary: dict[str, Any]) -> xr.Dataset:
    outline, wanted = work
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
        if outline.target_names is not None:
            coordinates["target"] = outline.target_names.to_numpy()
    return xr.Dataset({name: variables[name] for name in wanted}, coordinates, _sizes(outline))
