"""The argument `lengths`: which of a graph's numbers say how long its edges are."""

from typing import Any

from shoal._errors import InputError
from shoal.tasks.graphs.graph import Graph, Outline
from shoal.tasks.graphs.source import InMemory


def are_the_weights(lengths: Any) -> bool:
    """Tell whether a graph serves as it is: for hops, or with its weights as the lengths."""
    if lengths is not None and not isinstance(lengths, str):
        raise InputError(
            f"lengths must name an attribute of the edges, such as 'weight', not {lengths!r:.60}."
        )
    return lengths in (None, "weight")


def weighed_by(graph: Any, name: str) -> InMemory:
    """Return the source of a graph whose weights are another attribute."""
    from shoal.tasks.graphs.convert import edges_by

    return InMemory(Graph._of(*edges_by(graph, name)))


def check_lengths(graph: Outline, *, allow_zero: bool) -> None:
    """Refuse weights that cannot serve as lengths."""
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
