"""What `shoal graph stats` prints of the nodes' values."""

from collections.abc import Callable
from typing import Any

_RANKED = ("pagerank", "closeness", "betweenness")
_TOP_NODES = 3
_BAR_WIDTH = 40


def graph_summary(ids: Any, found: Any, as_json: bool) -> dict[str, Any]:
    figures: dict[str, Callable[[Any], dict[str, Any]]] = {
        "degree": lambda x: {"max_degree": x.max(initial=0), "isolated": (x == 0).sum()},
        "in_degree": lambda x: {"max_in_degree": x.max(initial=0)},
        "out_degree": lambda x: {"max_out_degree": x.max(initial=0)},
        "triangles": lambda x: {"triangles": x.sum() // 3},
        "clustering": lambda x: {"average_clustering": x.sum() / max(len(x), 1)},
        "transitivity": lambda x: {"transitivity": x},
        "assortativity": lambda x: {"degree_assortativity": x},
        "components": lambda x: {
            "components": x.max(initial=-1) + 1,
            "largest_component": (x == 0).sum(),
        },
        "strong_components": lambda x: {
            "strong_components": x.max(initial=-1) + 1,
            "largest_strong": (x == 0).sum(),
        },
        "core_number": lambda x: {"max_core": x.max(initial=0)},
        "communities": lambda x: {
            "communities": x.max(initial=-1) + 1,
            "largest_community": (x == 0).sum(),
        },
        "modularity": lambda x: {"modularity": x},
    }
    summary: dict[str, Any] = {}
    for name, values in found.items():
        if name in _RANKED:
            places = _highest(values)
            top = zip(ids[places].tolist(), values[places].tolist(), strict=True)
            listed = [
                [node, score] if as_json else f"{node!r} ({score:.3g})" for node, score in top
            ]
            summary[f"top_{name}"] = listed
        else:
            summary |= figures[name](values)
    return summary


def _highest(scores: Any) -> Any:
    """Return the places of the few highest scores. Of equal ones, the first come first."""
    import numpy as np

    least = np.partition(scores, -_TOP_NODES)[-_TOP_NODES] if len(scores) > _TOP_NODES else -np.inf
    places = np.flatnonzero(scores >= least)
    return places[np.argsort(-scores[places], kind="stable")[:_TOP_NODES]]


def drawn(histogram: dict[int, int]) -> str:
    """Draw a bar for each degree, or for each doubling if there are many."""
    bins: dict[tuple[int, int], int] = {}
    for degree, count in histogram.items():
        low = 1 << int(degree).bit_length() - 1 if degree > 0 and len(histogram) > 12 else None
        span = (degree, degree) if low is None else (low, 2 * low - 1)
        bins[span] = bins.get(span, 0) + count
    lines = [f"\n{'degree':>13}  {'nodes':>11}"]
    for (low, high), count in bins.items():
        bar = "#" * -(-_BAR_WIDTH * count // max(bins.values()))
        lines.append(f"{f'{low}-{high}' if high > low else low:>13}  {count:>11,}  {bar}")
    return "\n".join(lines)
