"""What the user holds: `map`, `map_batches` and `Job`."""

import builtins
import operator
import os
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any

from dask.base import DaskMethodsMixin, dont_optimize, is_dask_collection, unpack_collections
from dask.core import flatten
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.utils import key_split

from shoal._errors import InputError, whole_number
from shoal.cluster.schedulers import DefaultGet
from shoal.pipeline.checkpoint.reads.declared import checked_inputs
from shoal.pipeline.driver.explain import Plan, plan
from shoal.pipeline.driver.options import Options
from shoal.pipeline.driver.run import Run
from shoal.pipeline.errors import describe
from shoal.pipeline.plan import to_dask
from shoal.pipeline.plan.balance import checked_costs
from shoal.pipeline.plan.dask_blocks import has_blocks
from shoal.pipeline.plan.fuse import Fusing, fuse
from shoal.pipeline.plan.nodes import (
    NO_INITIAL,
    Batching,
    DaskCollections,
    JobBase,
    Map,
    Node,
    Reduce,
    Saving,
    Then,
    map_behind,
    name_of,
)
from shoal.pipeline.plan.outline import outline
from shoal.pipeline.plan.split import units_of
from shoal.pipeline.plan.units import Items, RowBatches, as_column, batch_dimension
from shoal.pipeline.worker.copying.common_parts import refuse_common_generator
from shoal.pipeline.worker.functions import StageFunctions, Step, unchanged

Cost = Callable[..., float] | Iterable[float] | None


class Job(JobBase, DaskMethodsMixin):
    """What to compute. It is lazy and immutable, and is a Dask collection.

    Jobs come from `map`, `map_batches` and the workloads.
    """

    def __init__(self, node: Node, facts: Mapping[str, Any] | None = None) -> None:
        self._node, self._facts = node, dict(facts or {})
        self._delayed: Delayed | None = None

    @property
    def name(self) -> str:
        """What progress, errors and the dashboard call the job."""
        return self._node.name

    def map(
        self,
        fn: Callable[..., Any],
        *,
        shared: Mapping[str, Any] | None = None,
        setup: Callable[[], Mapping[str, Any] | None] | None = None,
        cost: Cost = None,
        seed: int | None = None,
        key: Callable[..., Any] | None = None,
        name: str | None = None,
        releases_gil: bool | None = None,
        inputs: Any = None,
    ) -> "Job":
        """Apply `fn` to each item's or batch's result, in the same task where that is possible.

        The keywords are those of `shoal.map`. By default, `name` and `releases_gil` are as the
        step before has them.
        """
        functions, earlier = _functions(fn, setup, seed, key, spread=False), self._map()
        options = {"shared": shared, "cost": cost, "declared": inputs}
        if earlier is None:
            node = map_node(functions, [self], name, releases_gil=bool(releases_gil), **options)
        else:
            node = map_node(
                functions,
                [self],
                name or self.name,
                releases_gil=earlier.releases_gil if releases_gil is None else releases_gil,
                batching=earlier.batching,
                streams=True,
                **options,
            )
        return Job(node, self._facts)

    def reduce(self, op: Callable[[Any, Any], Any], initial: Any = NO_INITIAL) -> "Job":
        """Combine the items' or batches' results in pairs, keeping their order.

        The pairs follow one tree over the positions, so a float sum is the same on any scheduler.
        `initial` is combined with the total once, and is the result if there are no items.
        """
        _check_callable("op", op)
        source: Any = self._node if self._map() else self.map(unchanged, name=self.name)._node
        return Job(Reduce(name=self.name, source=source, op=op, initial=initial), self._facts)

    def then(self, fn: Callable[..., Any], *others: "Job | Delayed") -> "Job":
        """Call `fn` on the driver, with the whole result and then those of `others`.

        If it returns a job, that runs next, and gives the result.
        """
        _check_callable("fn", fn)
        if not all(builtins.map(_is_lazy, others)):
            raise InputError("then takes other jobs after the function. Bind values with partial.")
        inputs = tuple(_as_nodes([self, *others], self.name))
        return Job(Then(name=self.name, fn=fn, inputs=inputs), self._facts)

    def saved(self) -> "Job":
        """Return this map as a stage of its own, so that an edit below does not repeat it."""
        return self._saving("saved", True)

    def unsaved(self) -> "Job":
        """Return this map with its results left out of checkpoints.

        For a stage that is quicker to repeat than to save, or whose state is kept elsewhere.
        """
        return self._saving("unsaved", False)

    def with_facts(self, **facts: Any) -> "Job":
        """Return this job with facts for its plan to show, such as how many pairs it compares."""
        return Job(self._node, self._facts | facts)

    def plan(self, *, checkpoint: str | os.PathLike[str] | None = None) -> Plan:
        """Say what would run: units, chunks, imbalance, shared bytes, and work already saved."""
        return plan(self._node, self._facts, checkpoint)

    def compute(self, **options: Any) -> Any:
        """Run the job, and return its result.

        Parameters
        ----------
        scheduler
            Any target of `connect`, for this run alone. By default Dask's current scheduler, or
            else "processes".
        checkpoint : path
            A folder in which results are saved as they arrive, and from which a rerun resumes.
        store : path or URL
            Where workers keep the values between stages, and a checkpoint's larger ones.
        stale : "raise", "keep" or "redo"
            What to do if the checkpoint was written by another function or other shared inputs.
        inputs : list or dict
            As for `shoal.map`, for every stage of this run.
        errors : "raise" or "collect"
            Raise an `ItemError` at the first failure, or put a `Failure` in the item's place.
        max_failures : int
            Collect up to this many failures, and raise at the next.
        retries : int
            How often to try a failed item again, after pauses that double.
        timeout : float
            Seconds for each item.
        progress : bool
            By default, progress is shown once the run has lasted a moment.
        dashboard : bool
            Whether the run is shown on a page. By default, only if the connection has one.
        """
        return Run(self._node, Options.checked(options), in_background=False)._finish_here()

    def submit(self, **options: Any) -> Run:
        """Start the job with the options of `compute`, and return its `Run` at once."""
        return Run(self._node, Options.checked(options))

    def to_delayed(self) -> Delayed:
        """Return the job's whole result as a `Delayed`."""
        if self._delayed is None:
            key, graph = to_dask.result_key(self._fused), to_dask.build(self._fused)
            self._delayed = Delayed(key, HighLevelGraph.from_collections(key, graph))
        return self._delayed

    def to_dask_array(self, meta: Any = None) -> Any:
        """Return a `map_batches` job as a Dask array, with a block for each batch.

        `meta` is an array with the result's dtype and row shape. The first batch with rows is
        computed to find them if it is not given. Each batch must give as many rows as it takes,
        and one whose values do not fit the dtype is refused.
        """
        from shoal.pipeline.plan.to_collections import to_array

        return to_array(self._fused, meta)

    def to_dask_dataframe(self, meta: Any = None) -> Any:
        """Return a `map_batches` job as a Dask frame, with a partition for each batch.

        `meta` is an empty frame or series like the result. If it is not given, the first batch
        with rows is computed to find it, and all batches if that has a categorical. A batch whose
        values do not fit is refused.
        """
        from shoal.pipeline.plan.to_collections import to_frame

        return to_frame(self._fused, meta)

    def __repr__(self) -> str:
        return f"<Job {self.name!r}>"

    def _repr_html_(self) -> str:
        return outline(fuse(self._node, Fusing(keeps_maps_apart=True)), self._facts)

    def __iter__(self) -> Any:
        raise TypeError("A Job is lazy. Iterate over job.submit(), or call job.compute().")

    def _map(self) -> Map | None:
        """Return the last map, if the job still has that map's units."""
        return None if isinstance(self._node, Reduce) else map_behind(self._node)

    def _saving(self, method: str, saved: bool) -> "Job":
        node = self._node
        source = node.source if isinstance(node, Reduce) else node
        if not isinstance(source, Map | Saving):
            raise InputError(f"{method} applies to a map or a map_batches, before any then.")
        job = Job(Saving(name=self.name, source=source, saved=saved), self._facts)
        return job.reduce(node.op, node.initial) if isinstance(node, Reduce) else job

    @cached_property
    def _fused(self) -> Node:
        """The plan for a run with no options, which is what Dask is given."""
        return fuse(self._node)

    def __dask_graph__(self) -> Any:
        return self.to_delayed().__dask_graph__()

    def __dask_keys__(self) -> list[Any]:
        return [to_dask.result_key(self._fused)]

    def __dask_layers__(self) -> tuple[str, ...]:
        return (to_dask.result_key(self._fused),)

    def __dask_tokenize__(self) -> str:
        return self._node.id

    def __dask_postcompute__(self) -> tuple[Any, tuple[()]]:
        return operator.itemgetter(0), ()

    def __dask_postpersist__(self) -> tuple[Any, tuple[()]]:
        return self._rebuild, ()

    def _rebuild(self, graph: Any, *, rename: Any = None) -> "Job":
        rebuild, arguments = self.to_delayed().__dask_postpersist__()
        (node,) = _as_nodes([rebuild(graph, *arguments, rename=rename)], self.name)
        return Job(node, self._facts)

    __dask_scheduler__ = DefaultGet()
    __dask_optimize__ = staticmethod(dont_optimize)


def map(
    fn: Callable[..., Any],
    *items: Any,
    shared: Mapping[str, Any] | None = None,
    setup: Callable[[], Mapping[str, Any] | None] | None = None,
    cost: Cost = None,
    seed: int | None = None,
    key: Callable[..., Any] | None = None,
    name: str | None = None,
    releases_gil: bool = False,
    inputs: Any = None,
) -> Job:
    """Describe `[fn(item, **shared) for item in items]`.

    Parameters
    ----------
    fn
    *items
        Iterables, zipped as by the built-in `map`: a generator, a `Job` or a `Delayed` too.
    shared
        Keyword arguments for every call, sent once. Each call gets them as they were given, and
        their arrays are read-only. A value may be a `Job` or any Dask collection.
    setup
        Runs once in each process, and returns more keyword arguments, such as a loaded model.
    cost
        Each item's relative time, as a sequence or a function of the item. The most expensive
        run first.
    seed
        If given, `fn` also gets `rng`, a NumPy generator that depends only on the seed and the
        item's position.
    key
        A function of the item, on whose value the generator depends in place of the position.
    name
        Shown in progress, errors and the dashboard. By default, the function's.
    releases_gil
        Run `fn` on Dask's threads, not in child processes. For compiled code that cannot crash.
    inputs
        What `fn` reads where a checkpoint cannot see it, such as a database: paths, URLs, or a dict
        of values that change when it does. A change makes the saved results stale.

    Examples
    --------
    >>> map(pow, [2, 3], [5, 2]).compute(scheduler="sync")
    [32, 9]
    """
    if not items:
        raise InputError("map needs at least one iterable of items after the function.")
    functions = _functions(fn, setup, seed, key, spread=len(items) > 1)
    columns = [_listed_delayeds(x) if isinstance(x, list | tuple) else x for x in items]
    columns = [x if _is_lazy(x) else as_column(x) for x in columns]
    for column in columns:
        if isinstance(column, list | tuple):
            refuse_common_generator(column)
    options = {"shared": shared, "cost": cost, "releases_gil": releases_gil, "declared": inputs}
    return Job(map_node(functions, columns, name, **options))


def map_batches(
    fn: Callable[..., Any],
    data: Any,
    *,
    batch_size: int | None = None,
    dim: Any = None,
    shared: Mapping[str, Any] | None = None,
    setup: Callable[[], Mapping[str, Any] | None] | None = None,
    cost: Cost = None,
    seed: int | None = None,
    key: Callable[..., Any] | None = None,
    name: str | None = None,
    releases_gil: bool = False,
    inputs: Any = None,
) -> Job:
    """Describe `fn(batch, **shared)` over row slices of `data`, with the results concatenated.

    Parameters
    ----------
    fn
    data
        A list, array, sparse matrix, pandas or xarray object, or a `Job` or `Delayed` that gives
        one. Dask arrays, Dask frames and chunked xarray objects are taken by their own blocks.
    batch_size
        Rows in a batch of data in memory. By default, a power of two that gives 32 to 64 batches.
    dim
        The dimension along which to cut an xarray object.
    cost
        A number for each row, or a function of a batch.
    shared, setup, seed, key, name, releases_gil, inputs
        As for `map`, with a batch in place of an item.

    Examples
    --------
    >>> map_batches(sorted, [3, 1, 2, 0], batch_size=2).compute(scheduler="sync")
    [1, 3, 0, 2]
    """
    size = None if batch_size is None else whole_number("batch_size", batch_size, 1)
    functions = _functions(fn, setup, seed, key, spread=False)
    options = {"shared": shared, "cost": cost, "releases_gil": releases_gil, "declared": inputs}
    return Job(map_node(functions, [data], name, batching=Batching(size, dim), **options))


def submit(*collections: Any, **options: Any) -> Run:
    """Start any Dask collections, such as a `dask.delayed` graph, with the options of `compute`.

    The run's result is the one collection's, or a tuple for several. Lists and dicts of
    collections keep their form.
    """
    if len(collections) == 1 and isinstance(collections[0], Job):
        return collections[0].submit(**options)
    node = _together("submit", collections, single=len(collections) == 1)
    return Run(node, Options.checked(options))


def compute(*jobs: Any, **options: Any) -> tuple[Any, ...]:
    """Run several jobs as one, with the options of `Job.compute`, and return a tuple of results.

    A step that they have in common runs once. Any Dask collection may be among them.

    Examples
    --------
    >>> lengths = map(len, ["a", "bcd"])
    >>> compute(lengths, lengths.reduce(max), scheduler="sync")
    ([1, 3], 3)
    """
    checked = Options.checked(options)
    if not jobs:
        return ()
    run = Run(_together("compute", jobs, single=False), checked, in_background=False)
    return tuple(run._finish_here())


def _together(verb: str, collections: tuple[Any, ...], *, single: bool) -> Then:
    if all(builtins.map(_is_lazy, collections)):
        found, repack = list(collections), tuple
    else:
        found, repack = unpack_collections(*collections)
    if not found:
        raise InputError(f"{verb} needs a Job, or a Dask collection such as dask.delayed(f)(x).")
    first = found[0]
    name = first.name if isinstance(first, Job) else key_split(next(flatten(first.__dask_keys__())))
    gather = partial(_repacked, repack, single)
    return Then(name=name, fn=gather, inputs=tuple(_as_nodes(found, name)))


def map_node(
    functions: StageFunctions,
    inputs: list[Any],
    name: str | None,
    *,
    shared: Any = None,
    cost: Any = None,
    releases_gil: Any = False,
    declared: Any = None,
    batching: Batching | None = None,
    streams: bool = False,
) -> Map:
    """Check a map's arguments, and put nodes in place of the jobs and collections among them."""
    (step,), shared = functions.steps, {} if shared is None else shared
    name = str(name or name_of(step.fn))
    if not isinstance(shared, Mapping) or not all(isinstance(label, str) for label in shared):
        raise InputError(f"shared must be a dict of keyword arguments, not {describe(shared)}.")
    if step.seed is not None and "rng" in shared:
        raise InputError("With a seed, the function gets its own `rng`. Take it out of shared.")
    by_blocks = batching is not None and has_blocks(inputs[0])
    # Together, so that Dask collections with common ancestors compute them once.
    values = _as_nodes([*([] if by_blocks else inputs), *shared.values()], name)
    node = Map(
        name=name,
        functions=functions._replace(
            steps=(step._replace(shared=tuple(zip(shared, shared, strict=True))),)
        ),
        inputs=tuple(inputs if by_blocks else values[: len(inputs)]),
        shared=dict(zip(shared, values[len(values) - len(shared) :], strict=True)),
        cost=cost if cost is None or callable(cost) else checked_costs(cost),
        batching=batching,
        releases_gil=bool(releases_gil),
        declared=checked_inputs(declared),
        streams=streams,
    )
    if batching and by_blocks and _is_lazy(inputs[0]):
        batch_dimension(inputs[0], batching.dim)
    elif not node.producers:
        source = units_of(node, node.inputs)
        if isinstance(node.cost, list) and isinstance(source, Items | RowBatches):
            source.costs(node, [])  # Checks that there are as many as there should be.
    return node


def _functions(fn: Any, setup: Any, seed: Any, key: Any, spread: bool) -> StageFunctions:
    _check_callable("fn", fn)
    for role, function in (("setup", setup), ("key", key)):
        if function is not None:
            _check_callable(role, function)
    seed = None if seed is None else whole_number("seed", seed)
    return StageFunctions((Step(fn, setup, seed, key),), spread)


def _check_callable(role: str, function: Any) -> None:
    if not callable(function):
        raise InputError(f"{role} must be a function, not {describe(function)}.")


def _is_lazy(value: Any) -> bool:
    if isinstance(value, Job | Delayed):
        return True
    return hasattr(type(value), "__dask_graph__") and is_dask_collection(value)


def _listed_delayeds(items: Any) -> Any:
    """Turn a list of `Delayed` objects into one, whose result is the list of theirs."""
    if not items or not isinstance(items[0], Delayed):
        return items
    return Job(Then(name="items", fn=_as_list, inputs=tuple(_as_nodes(list(items), "items"))))


def _as_nodes(values: list[Any], name: str) -> list[Any]:
    """Put a node in place of each job or Dask collection among `values`."""
    places = [n for n, value in enumerate(values) if _is_lazy(value) and not isinstance(value, Job)]
    collections = DaskCollections(name=name, collections=tuple(values[n] for n in places))
    nodes = [value._node if isinstance(value, Job) else value for value in values]
    for number, place in enumerate(places):
        nodes[place] = Then(name=name, fn=operator.itemgetter(number), inputs=(collections,))
    return nodes


def _repacked(repack: Callable[[Any], tuple[Any, ...]], single: bool, *results: Any) -> Any:
    return repack(results)[0] if single else repack(results)


def _as_list(*values: Any) -> list[Any]:
    return list(values)
