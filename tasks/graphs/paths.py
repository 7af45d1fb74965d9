"""`shortest_paths`: blocks of sources are searched apart, and each gives a tree for each source."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from operator import add
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from shoal import pipeline
from shoal._errors import InputError
from shoal.tasks._jit import warm_up
from shoal.tasks.graphs.adjacency import Adjacency, triangle
from shoal.tasks.graphs.edges import Ids, node_index
from shoal.tasks.graphs.graph import Outline
from shoal.tasks.graphs.lengths import check_lengths, weighed_by
from shoal.tasks.graphs.search import NO_NODE, Search
from shoal.tasks.graphs.source import Scan, derived, finished, one_graph

if TYPE_CHECKING:
    import pandas as pd

_ARCS_PER_BLOCK = 1 << 22

#: The positions of the sources, and of the targets if any are given.
Ends = tuple[np.ndarray, np.ndarray | None]


class _Plan(NamedTuple):
    outline: Outline
    sources: np.ndarray
    targets: np.ndarray | None


class Paths:
    """The shortest paths from some sources.

    Attributes
    ----------
    lengths : DataFrame
        A row for each source and a column for each target, by their ids. Where no path leads,
        the length is infinity.
    """

    def __init__(self, ids: Ids, lengths: pd.DataFrame, trees: list[Any]) -> None:
        self._ids, self.lengths, self._trees = node_index(ids), lengths, trees
        self._sources, self._targets = lengths.axes  # The user may sort or cut the frame.

    def route(self, source: Any, target: Any) -> list[Any]:
        """Return the ids along a shortest path, with both its ends, or [] if there is none.

        Parameters
        ----------
        source, target
            The ids of a row and of a column of `lengths`.
        """
        for name, known in (source, self._sources), (target, self._targets):
            if name not in known:
                raise InputError(f"{name!r} is not among the {known.name}s of these paths.")
        nodes, previous = self._trees[self._sources.get_loc(source)]
        node, route = self._ids.get_loc(target), []
        while node != NO_NODE:
            route.append(node)
            node = previous[node if nodes is None else nodes.searchsorted(node)]
        is_reached = route[-1] == self._ids.get_loc(source)
        return self._ids[route[::-1]].tolist() if is_reached else []

    def to_frame(self, *, routes: bool = False) -> pd.DataFrame:
        """Return the ``source``, ``target`` and ``length`` of each pair that a path joins.

        Parameters
        ----------
        routes : bool
            Add the column ``route``, with a list of ids for each pair.
        """
        import pandas as pd

        lengths = self.lengths.to_numpy()
        rows, columns = np.isfinite(lengths).nonzero()
        ends = {"source": self.lengths.index[rows], "target": self.lengths.columns[columns]}
        table = pd.DataFrame({**ends, "length": lengths[rows, columns]})
        if routes:
            table["route"] = pd.Series([*map(self.route, *ends.values())], dtype=object)
        return table

    def __repr__(self) -> str:
        return "<Paths from {:,} sources to {:,} targets>".format(*self.lengths.shape)


def shortest_paths(
    graph: Any,
    sources: Iterable[Any],
    targets: Iterable[Any] | None = None,
    *,
    lengths: str | None = None,
) -> pipeline.Job:
    """Find the shortest paths from some nodes. In a directed graph they follow the arcs.

    Parameters
    ----------
    graph : Graph, anything that builds one, or the job of `scan`
    sources : list of ids
        An id that is listed again, here or in `targets`, counts once.
    targets : list of ids, optional
        By default, all nodes, and the result then takes 12 bytes for each source and node.
    lengths : str, optional
        By default a path's length is its number of hops. ``"weight"`` adds up the graph's weights.
        Another name is of an edge attribute of a networkx or igraph graph, or of a DataFrame's
        column. Of repeated edges, the shortest counts. No length may be negative.

    Returns
    -------
    Job
        Computes a `Paths`.

    Examples
    --------
    >>> roads = [("york", "hull", 6), ("york", "selby", 2), ("selby", "hull", 3)]
    >>> paths = shortest_paths(roads, ["york"], lengths="weight").compute(scheduler="sync")
    >>> paths.route("york", "hull"), float(paths.lengths.loc["york", "hull"])
    (['york', 'selby', 'hull'], 5.0)
    """
    from shoal.tasks.graphs.convert import listed_ids

    ends = listed_ids(sources, "sources"), listed_ids(targets, "targets")
    if sources is None or any(ids is not None and ids.empty for ids in ends):
        raise InputError("sources must list at least one id, and so must targets if it is given.")
    return paths_between(graph, partial(_positions, *ends), lengths)


def paths_between(graph: Any, ends_in: Callable[[Outline], Ends], lengths: Any) -> pipeline.Job:
    """Return the Job of the paths between ends that can be found only once the graph is known."""
    source = weighed_by(graph, lengths) or one_graph(graph)
    plan = derived(source.outline, partial(_plan, ends_in, lengths is not None))
    uses = ["adjacency"] if lengths is None else ["adjacency", "lengths"]
    blocks, targets = derived(plan, _blocks), derived(plan, _targets)
    found = source.over(_search, blocks, uses, "graphs_paths", targets=targets).reduce(add)
    job = finished(plan, _labelled, found, name="graphs_paths")
    return job if isinstance(source, Scan) else job.with_facts(**source.sizes)


def _positions(sources: Any, targets: Any, graph: Outline) -> Ends:
    targets = None if targets is None else graph.positions(targets.unique(), "targets")
    return graph.positions(sources.unique(), "sources"), targets


def _plan(ends_in: Callable[[Outline], Ends], by_lengths: bool, graph: Outline) -> _Plan:
    if by_lengths:
        check_lengths(graph, allow_zero=True)
    return _Plan(graph, *ends_in(graph))


def _blocks(plan: _Plan) -> list[np.ndarray]:
    size = max(1, _ARCS_PER_BLOCK // (int(plan.outline.offsets[-1]) + plan.outline.n_nodes))
    return np.split(plan.sources, range(size, len(plan.sources), size))


def _targets(plan: _Plan) -> np.ndarray | None:
    return plan.targets


def _search(
    sources: np.ndarray,
    *,
    adjacency: Adjacency,
    targets: np.ndarray | None,
    lengths: np.ndarray | None = None,
) -> list[tuple[np.ndarray, Any]]:
    """Return each source's lengths, and its tree: nodes, or None for all, and those before them."""
    search, found = Search(adjacency, lengths), list[tuple[np.ndarray, Any]]()
    for source in sources:
        if lengths is None:
            search.by_hops(source)
        else:
            search.by_lengths(source)
        if targets is None:
            found.append((search.distances.copy(), (None, search.previous.copy())))
        else:
            nodes = search.on_the_way_to(targets)
            found.append((search.distances[targets], (nodes, search.previous[nodes])))
    return found


def _labelled(plan: _Plan, found: list[tuple[np.ndarray, Any]]) -> Paths:
    import pandas as pd

    ids, (rows, trees) = node_index(plan.outline.ids), zip(*found, strict=True)
    targets = ids if plan.targets is None else ids[plan.targets]
    axes = ids[plan.sources].rename("source"), targets.rename("target")
    return Paths(ids, pd.DataFrame(np.stack(rows), *axes, copy=False), list(trees))


@warm_up
def warm_paths() -> None:
    for lengths in None, np.ones(6):
        _search(np.zeros(1, int), adjacency=triangle(), targets=np.ones(1, int), lengths=lengths)
