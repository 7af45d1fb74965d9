"""The argument `lengths`: which of a graph's numbers say how long its edges are."""

from typing import Any

from shoal import pipeline
from shoal._errors import InputError
from shoal._imported import is_a
from shoal.tasks.graphs.graph import Graph, Outline, name_or_none
from shoal.tasks.graphs.source import InMemory


def weighed_by(graph: Any, lengths: Any) -> InMemory | None:
    """Return the graph with its lengths as its weights, or None if it serves as it is."""
    if name_or_none("lengths", lengths) is None:
        return None
    if isinstance(graph, Graph | pipeline.Job):
        if lengths != "weight":
            raise InputError(
                f"This graph has no {lengths!r}: its edges have only their weights. Build or read "
                f"it with weight={lengths!r}, and use lengths='weight'."
            )
        return None
    from shoal.tasks.graphs.convert import has_attributes

    # An edge that lacks a weight is as strong as 1, but is not known to be that long.
    is_named = lengths != "weight" or has_attributes(graph)
    return InMemory(Graph(graph, weight=lengths)) if is_named else None


def with_strengths(graph: Any, lengths: str | None) -> Any:
    """Keep a table's column of lengths from being taken for its weights as well."""
    if lengths in (None, "weight") or not is_a(graph, "pandas", "DataFrame"):
        return graph
    from shoal.tasks.graphs.edge_table import without_lengths

    return without_lengths(graph, lengths)


def check_lengths(graph: Outline, *, allow_zero: bool) -> None:
    """Refuse weights that cannot serve as lengths."""
    if graph.dropped_zeros:
        raise InputError(
            "The matrix stores a 0, which may be no edge or an edge of length 0. Remove such "
            "entries, as eliminate_zeros() does, or give a list of edges."
        )
    if graph.shortest is None:
        if graph.n_edges:
            raise InputError(
                "The graph has no weights to use as lengths, or all are 1. To count hops, leave "
                "lengths (--lengths) out."
            )
        return
    edge, length = graph.shortest
    if length < 0:
        raise InputError(f"Edge {edge} has the length {length:g}. Lengths cannot be negative.")
    if length == 0 and not allow_zero:
        raise InputError(
            f"Edge {edge} has the length 0, with which shortest paths cannot be counted. "
            "Betweenness needs lengths above 0."
        )
