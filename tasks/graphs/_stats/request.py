"""The arguments of `stats` for one graph: what is refused, and what they come to for a graph."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from shoal._errors import InputError, real_number, whole_number
from shoal.tasks.graphs._stats import centrality
from shoal.tasks.graphs._stats.properties import (
    BY_DIRECTION,
    BY_SOURCE,
    FROM_LEIDEN,
    OF_ONE_GRAPH,
    chosen,
)
from shoal.tasks.graphs.graph import Outline, true_or_false
from shoal.tasks.graphs.lengths import check_lengths


class Request(NamedTuple):
    properties: Any = None
    alpha: float = 0.85
    personalization: Any = None
    weighted: bool = True
    tolerance: float = 1e-9
    sources: Any = None
    seed: int = 0
    lengths: Any = None
    resolution: float = 1.0


class Work(NamedTuple):
    """What a request comes to, for the graph at hand."""

    outline: Outline
    wanted: tuple[str, ...]
    #: PageRank's chances of restarting at each node, if they differ.
    restart: np.ndarray | None
    sources: Any


def possible_properties(request: Request) -> tuple[str, ...]:
    """Return the properties asked for, or else those that take only a few passes over a graph."""
    on_request = FROM_LEIDEN + (BY_SOURCE if request.sources is None else ())
    usual = (name for name in OF_ONE_GRAPH if name not in on_request)
    return chosen(request.properties, OF_ONE_GRAPH, "one graph") or tuple(usual)


def checked(request: Request) -> Request:
    """Refuse what is wrong for any graph."""
    request = request._replace(properties=chosen(request.properties, OF_ONE_GRAPH, "one graph"))
    possible = set(possible_properties(request))
    refuse_unused(request, possible)
    if possible & {*BY_SOURCE, *FROM_LEIDEN}:
        request = request._replace(seed=whole_number("seed", request.seed))
    if possible & {"pagerank", *FROM_LEIDEN}:
        request = request._replace(weighted=true_or_false("weighted", request.weighted))
    if "communities" in possible:
        request = request._replace(resolution=real_number("resolution", request.resolution, 0))
    if "pagerank" not in possible:
        return request
    if (alpha := real_number("alpha", request.alpha, 0)) >= 1:
        raise InputError(f"alpha must be below 1, not {alpha:g}.")
    tolerance = real_number("tolerance", request.tolerance, 0, exclusive=True)
    return request._replace(alpha=alpha, tolerance=min(tolerance, 1))


def work_for(request: Request, outline: Outline) -> Work:
    wanted, restart, sources = possible_properties(request), None, None
    if request.properties is None:
        is_signed = request.weighted and outline.negative is not None
        applies = dict.fromkeys(BY_DIRECTION, outline.directed) | {"pagerank": not is_signed}
        wanted = tuple(name for name in wanted if applies.get(name, True))
        refuse_unused(request, wanted)
    for name, purpose in ("pagerank", "PageRank"), ("communities", "modularity"):
        if name in wanted and request.weighted:
            outline.check_chances(purpose)
    if "pagerank" in wanted:
        restart = _restart(outline, request.personalization)
    if not set(BY_SOURCE).isdisjoint(wanted):
        sources = centrality.choose_sources(outline, request.sources, request.seed)
    if request.lengths is not None:
        check_lengths(outline, allow_zero="betweenness" not in wanted)
    return Work(outline, wanted, restart, sources)


def refuse_unused(request: Request, wanted: Collection[str]) -> None:
    if request.personalization is not None and "pagerank" not in wanted:
        raise InputError("personalization is for pagerank, which is not among the properties.")
    if "communities" not in wanted and request.resolution != 1:
        raise InputError("resolution is for communities, which is not among the properties.")
    for name in "sources", "lengths":
        if getattr(request, name) is not None and set(BY_SOURCE).isdisjoint(wanted):
            raise InputError(f"{name} is for closeness and betweenness, and neither is asked for.")


def _restart(graph: Outline, personalization: Any) -> np.ndarray | None:
    if personalization is None:
        return None
    import pandas as pd

    if not isinstance(personalization, Mapping | pd.Series):
        raise InputError(
            f"personalization must map ids to numbers, not be a {type(personalization).__name__}."
        )
    given = [value for _, value in personalization.items()]
    chances = pd.to_numeric(pd.Series(given, dtype=object), errors="coerce").to_numpy(np.float64)
    if not (np.isfinite(chances).all() and chances.min(initial=0) >= 0 and chances.any()):
        raise InputError("personalization needs finite numbers: none below 0, and one above.")
    restart = np.zeros(graph.n_nodes)
    restart[graph.positions(personalization.keys(), "personalization")] = chances / chances.max()
    return restart / restart.sum()
