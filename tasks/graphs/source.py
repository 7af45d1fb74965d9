"""The graph that a job works on: one in the driver's memory, or one that only the workers hold.

A plan is written once for both. What it needs to know of the graph is in the source's `outline`,
which for a scan is a job, so the plan looks at it only through `derived` and `finished`.
"""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

from shoal import pipeline
from shoal._errors import InputError
from shoal._imported import is_a
from shoal.tasks.graphs.graph import Graph
from shoal.tasks.graphs.notes import note

#: Ends the names of the stages that work on a scan.
SCANNED = "_scanned"


class InMemory:
    """A `Graph` or a `GraphCollection`, whose arrays the driver shares."""

    def __init__(self, loaded: Any) -> None:
        self.loaded, self.outline = loaded, loaded._outline()
        self.facts: dict[str, Any] = {}

    @property
    def sizes(self) -> dict[str, int]:
        return sizes_of(self.loaded)

    def over(
        self,
        fn: Callable[..., Any],
        items: Any,
        uses: Sequence[str],
        name: str,
        batch_size: int | None = None,
        **shared: Any,
    ) -> pipeline.Job:
        """Map `fn`, which also gets the parts of the graph that it `uses`, such as "adjacency"."""
        return kernel_map(fn, items, name, batch_size, _parts_of(self.loaded, uses) | shared)

    def once(
        self, fn: Callable[..., Any], item: Any, uses: Sequence[str], name: str, **shared: Any
    ) -> Any:
        """Return `fn` of one item, as a shared input for `over`."""
        return self.over(fn, [item], uses, name, **shared).then(itemgetter(0))


class Held(NamedTuple):
    """A job of one value, which goes from worker to worker."""

    job: pipeline.Job


class Built(NamedTuple):
    """What a worker has made of a scan's files."""

    #: A graph or a collection. Bad input is a result too, so that it is not tried again.
    loaded: Any
    notes: list[str]


class Scan(pipeline.Job):
    """The job of `scan`, with the methods of `InMemory`. Each machine maps the graph once."""

    def __init__(self, built: pipeline.Job, name: str, *, is_collection: bool) -> None:
        self._built, self.is_collection, self.facts = built, is_collection, {"scan": name}
        seen = built.map(_look_over, name="graphs_outline", releases_gil=True).unsaved().then(_told)
        self.outline, self.sizes = seen.then(itemgetter(0)), seen.then(itemgetter(1))
        super().__init__(built.then(_loaded, seen)._node, self.facts)

    def over(
        self,
        fn: Callable[..., Any],
        items: Any,
        uses: Sequence[str],
        name: str,
        batch_size: int | None = None,
        **shared: Any,
    ) -> pipeline.Job:
        # Until the outline has come, the graph may be an error.
        items = items if isinstance(items, pipeline.Job) else self.outline.then(partial(_as, items))
        if uses:
            fn, shared["built"] = partial(_with_parts, fn, tuple(uses)), Held(self._built)
        return kernel_map(fn, items, name, batch_size, shared)

    def once(
        self, fn: Callable[..., Any], item: Any, uses: Sequence[str], name: str, **shared: Any
    ) -> Held:
        return Held(self.over(fn, [item], uses, name, **shared).unsaved())


Source = InMemory | Scan


def is_collection(graph: Any) -> bool:
    if isinstance(graph, Scan):
        return graph.is_collection
    is_packed = is_a(graph, "shoal.tasks.graphs.collection", "GraphCollection")
    return is_packed or isinstance(graph, list | tuple)


def one_graph(graph: Any) -> Source:
    """Return the source of a scan, a `Graph` or anything that builds one."""
    if isinstance(graph, Scan):
        if graph.is_collection:
            raise InputError("This scan is of a collection, and one graph is needed.")
        return graph
    if isinstance(graph, pipeline.Job):
        raise InputError(f"{graph!r} is not from graphs.scan. Compute it, or use its then.")
    return InMemory(graph if isinstance(graph, Graph) else Graph(graph))


def kernel_map(
    fn: Any, items: Any, name: str, batch_size: int | None, shared: dict[str, Any]
) -> pipeline.Job:
    """Map a function that releases the GIL over items, or batches. Inputs may be `Held`."""
    if held := {key: value.job for key, value in shared.items() if isinstance(value, Held)}:
        fn = partial(_with_held, fn, tuple(held))
    name += SCANNED * isinstance(items, pipeline.Job)
    options: Any = {"shared": shared | held, "name": name, "releases_gil": True}
    if batch_size:
        return pipeline.map_batches(fn, items, batch_size=batch_size, **options)
    return pipeline.map(fn, items, **options)


def derived(known: Any, fn: Callable[[Any], Any]) -> Any:
    """Return `fn` of a value, or its job if the value is a job."""
    return known.then(fn) if isinstance(known, pipeline.Job) else fn(known)


def finished(
    known: Any, fn: Callable[..., Any], *jobs: pipeline.Job, name: str | None = None
) -> pipeline.Job:
    """Return the job of `fn` of a value, which may be a job, and then of other jobs' results."""
    if isinstance(known, pipeline.Job):
        return known.then(fn, *jobs, name=name)
    return jobs[0].then(partial(fn, known), *jobs[1:], name=name)


def sizes_of(loaded: Any) -> dict[str, int]:
    sizes = {"nodes": loaded.n_nodes, "edges": loaded.n_edges}
    return sizes if isinstance(loaded, Graph) else {"graphs": len(loaded), **sizes}


def only(results: list[Any]) -> Any:
    """Return the one result of a map. Where failures are collected, it may be one."""
    if isinstance(result := results[0], pipeline.Failure):
        raise result.error
    return result


def _parts_of(loaded: Any, uses: Sequence[str]) -> dict[str, Any]:
    return {part: getattr(loaded, f"_{part}") for part in uses}


def _with_parts(fn: Any, uses: Sequence[str], item: Any, *, built: Built, **shared: Any) -> Any:
    return fn(item, **_parts_of(built.loaded, uses), **shared)


def _with_held(fn: Any, held: Sequence[str], item: Any, **shared: Any) -> Any:
    return fn(item, **shared | {key: only(shared[key]) for key in held})


def _as(items: Any, _: Any) -> Any:
    return items


def _look_over(built: Built) -> Built:
    if isinstance(loaded := built.loaded, InputError):
        return built
    return Built((loaded._outline(), sizes_of(loaded)), built.notes)


def _told(results: list[Built]) -> Any:
    found, notes = only(results)
    for message in dict.fromkeys(notes):
        note(message)
    if isinstance(found, InputError):
        raise found
    return found


def _loaded(results: list[Built], _: Any) -> Any:
    return only(results).loaded
