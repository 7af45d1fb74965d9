"""Reading users' Dask graphs: their tasks, their order, and identities that ignore their keys."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from dask._task_spec import convert_legacy_graph
from dask.base import collections_to_expr
from dask.core import flatten
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, DataNode, GraphNode, Task, TaskRef
from dask.typing import Key

from shoal.pipeline.digest.digester import Digester
from shoal.pipeline.introspect.dask_tasks import references

Graph = dict[Key, GraphNode]


class Materialized(NamedTuple):
    graph: Graph
    #: For each collection, the key of its finished result.
    keys: list[Key]
    #: The tasks that came from `dask.delayed`, and so are users' code.
    delayed: set[Key]
    annotations: dict[str, dict[Key, Any]]


def materialize(collections: Sequence[Any]) -> Materialized:
    """Return the collections as one plain graph."""
    graph: Graph = {}
    annotations: dict[str, dict[Key, Any]] = {}
    delayeds = [x for x in collections if isinstance(x, Delayed)]
    others = [x for x in collections if not isinstance(x, Delayed)]
    other_keys: Iterator[Key] = iter([])
    if others:
        expression = collections_to_expr(others).finalize_compute().optimize()
        graph = as_tasks(expression.__dask_graph__())
        other_keys = flatten(expression.__dask_keys__())
        annotations = {
            name: dict(by_key) for name, by_key in expression.__dask_annotations__().items()
        }
    # Merged by layer, because Dask's own way is quadratic in the number of collections.
    layers: dict[Any, Any] = {}
    for delayed in delayeds:
        own = delayed.__dask_graph__()
        layers.update(own.layers if isinstance(own, HighLevelGraph) else {id(own): own})
    merged: dict[Key, Any] = {}
    for layer in layers.values():
        merged.update(layer)
        for name, value in (getattr(layer, "annotations", None) or {}).items():
            by_key = {key: value(key) if callable(value) else value for key in layer}
            annotations.setdefault(name, {}).update(by_key)
    graph.update(as_tasks(merged))
    keys = [x.key if isinstance(x, Delayed) else next(other_keys) for x in collections]
    return Materialized(graph, keys, set(merged), annotations)


def as_tasks(graph: Mapping[Key, Any]) -> Graph:
    """Convert a graph to Dask's task objects. Futures become dependencies that it lacks."""
    return convert_legacy_graph(dict(graph))


def dict_task(entries: Mapping[Any, Any]) -> Task:
    """Return an argument for a task: a dict whose values may refer to other tasks."""
    return Task(None, _zip_dict, tuple(entries), *entries.values())


def _zip_dict(names: tuple[Any, ...], *values: Any) -> dict[Any, Any]:
    return dict(zip(names, values, strict=True))


def needed_for(
    graph: Graph, keys: Iterable[Key], stop_at: Callable[[Key], bool] = lambda key: False
) -> list[Key]:
    """List `keys` and their ancestors, each after its dependencies, in an order fixed by structure.

    The ancestors of a key for which `stop_at` holds are left out.
    """
    order, seen = [], set()
    stack: list[tuple[Key | None, Iterator[Key]]] = [(None, iter(keys))]
    while stack:
        key = next((k for k in stack[-1][1] if k not in seen and k in graph), None)
        if key is None:
            order.append(stack.pop()[0])
        else:
            seen.add(key)
            stack.append((key, iter(()) if stop_at(key) else references(graph[key])))
    return order[:-1]  # type: ignore[return-value]


def identities(graph: Graph, keys: Iterable[Key], digester: Digester) -> dict[Key, bytes]:
    """Identify each needed task by its function, its literals and its dependencies' identities.

    Equal tasks are numbered, because two calls of a random function are two results.
    """
    found: dict[Key, bytes] = {}
    seen: Counter[bytes] = Counter()
    for key in needed_for(graph, keys):
        structure = digester.combined(_shape(graph[key], found, digester))
        found[key] = digester.combined((structure, seen[structure]))
        seen[structure] += 1
    return found


def _shape(node: Any, found: Mapping[Key, Any], digester: Digester) -> Any:
    if isinstance(node, TaskRef | Alias):
        key = node.key if isinstance(node, TaskRef) else node.target
        return found.get(key, key)  # A future has only its key.
    if isinstance(node, DataNode):
        return "data", digester.remembered(node.value)
    if not isinstance(node, Task):
        return "data", digester.remembered(node)
    if node.has_subgraph():  # Fused tasks keep their keys inside.
        inner, output, inputs, *arguments = node.args
        inner_found = {
            k: _shape(a, found, digester) for k, a in zip(inputs, arguments, strict=True)
        }
        for key in needed_for(inner, [output]):
            inner_found[key] = digester.combined(_shape(inner[key], inner_found, digester))
        return inner_found[output]
    arguments = [_shape(argument, found, digester) for argument in node.args]
    keywords = {name: _shape(value, found, digester) for name, value in node.kwargs.items()}
    return digester.remembered(node.func), arguments, keywords
