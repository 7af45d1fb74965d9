"""The functions that start a job, and those that run several."""

import builtins
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, Unpack

from dask.base import unpack_collections
from dask.core import flatten
from dask.utils import key_split

from shoal._errors import InputError
from shoal._imported import is_a
from shoal.pipeline.dask_inputs import as_items, as_tables
from shoal.pipeline.driver.options import Options
from shoal.pipeline.driver.run import Run
from shoal.pipeline.errors import describe
from shoal.pipeline.job import Job
from shoal.pipeline.plan.dask_blocks import Delayeds, has_blocks
from shoal.pipeline.plan.nodes import Batching, Map, Then, map_behind, name_of
from shoal.pipeline.plan.tiles import checked_batching
from shoal.pipeline.plan.units import RowBatches, as_column
from shoal.pipeline.steps import Cost, StepOptions, as_nodes, is_lazy, step_node, step_options
from shoal.pipeline.worker.copying.common_parts import refuse_common_generator
from shoal.pipeline.worker.functions import unchanged
from shoal.pipeline.worker.shuffle import checked_columns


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
    resources: Mapping[str, Any] | None = None,
    max_concurrent: int | None = None,
) -> Job:
    """Describe `[fn(item, **shared) for item in items]`.

    Parameters
    ----------
    fn
    *items
        Iterables, zipped as by the built-in `map`: a generator, a `Job` or a `Delayed` too.
        The members of a bag, a Dask array or series, or a list of `Delayed` stay on the workers.
    shared
        Keyword arguments for every call, sent once. Each call gets them as they were given, and
        their arrays are read-only. A value may be a `Job` or any Dask collection.
    setup
        Runs once in each process, and returns more keyword arguments, such as a loaded model.
    cost
        Each item's relative time, as a sequence or a function of the item. The most expensive
        run first, within each 65,536 items.
    seed
        If given, `fn` also gets `rng`, a NumPy generator that depends only on the seed and the
        item's position: for position i, that of `SeedSequence(seed).spawn(n)[i]`.
    key
        A function of the item, on whose value the generator depends in place of the position.
    name
        Shown in progress, errors and the dashboard. By default, the function's.
    releases_gil
        Run `fn` on Dask's threads, not in child processes. For compiled code that cannot crash:
        on "processes", a crash would end your script. With a `timeout`, children are used anyway.
    inputs
        What `fn` reads where a checkpoint cannot see it, such as a database: paths, URLs, or a dict
        of values that change when it does. A change makes the saved results stale.
    resources
        What each call needs to itself: a dict with any of "cores", "gpus" and "memory".
        "memory" decides how many calls run together, and is not a limit on one call.
    max_concurrent
        The most calls that may run at once, on all the workers together.

    Notes
    -----
    A generator of items serves one run only. A job that is started inside an item runs serially
    there.

    Each call gets its own copy of its item. Locks, queues and connections are not copied: "threads"
    and "sync" share them, and other schedulers refuse those that cannot be pickled. Writes to a
    writable `numpy.memmap` reach its file, but on another machine the map is read-only.

    The processes of a machine share one copy of a large shared array. Other large objects, such as
    a dict, are unpickled in each process and checked for changes between items, so it is quicker to
    return them from `setup`.

    Examples
    --------
    >>> map(pow, [2, 3], [5, 2]).compute(scheduler="sync")
    [32, 9]
    """
    options = step_options(locals())
    if not items:
        raise InputError("map needs at least one iterable of items after the function.")
    earlier = items[0]._map() if len(items) == 1 and isinstance(items[0], Job) else None
    is_uneven = earlier and (earlier.gives == "records" or earlier.has_gaps or earlier.gives_groups)
    if earlier and is_uneven and earlier.gives != "batches":
        return _own_step(items[0], "map", fn, options)
    columns = [as_items(x) for x in items]
    columns = [x if is_lazy(x) else as_column(x) for x in columns]
    for column in columns:
        if isinstance(column, list | tuple):
            refuse_common_generator(column)
    return Job(step_node(fn, columns, options))


def map_batches(
    fn: Callable[..., Any],
    data: Any,
    *,
    batch_size: int | Mapping[Any, int] | None = None,
    dim: Any = None,
    shared: Mapping[str, Any] | None = None,
    setup: Callable[[], Mapping[str, Any] | None] | None = None,
    cost: Cost = None,
    seed: int | None = None,
    key: Callable[..., Any] | None = None,
    name: str | None = None,
    releases_gil: bool = False,
    inputs: Any = None,
    resources: Mapping[str, Any] | None = None,
    max_concurrent: int | None = None,
) -> Job:
    """Describe `fn(batch, **shared)` over row slices or tiles of `data`, with the results joined.

    Parameters
    ----------
    fn
    data
        A list, array, sparse matrix, pandas or xarray object, or a `Job` or `Delayed` that gives
        one. Dask arrays, frames and bags and chunked xarray objects are taken by their own blocks,
        and a job of batches by its own batches. In a list of `Delayed`, each gives a batch.
    batch_size
        Rows in a batch of data in memory. By default, a power of two that gives 32 to 64 batches.
        For tiles, their length along each of `dim`, or a dict of lengths by dimension.
    dim
        The dimension along which to cut an xarray object. A list of dimensions cuts it into tiles,
        as a list of the numbers of axes does an array.
    cost
        A number for each row or each tile, or a function of a batch.
    shared, setup, seed, key, name, releases_gil, inputs, resources, max_concurrent
        As for `map`, with a batch in place of an item.

    Notes
    -----
    A default batch has at most 131,072 rows. Seeds and checkpoints go by batch, so they depend on
    `batch_size`.

    Tuples and dicts of results are joined field by field. Results without rows, such as numbers,
    stay a list. Joining changes no value, and raises `InputError` if no type can hold them all:

    - Integers with floats become floats, unless that would round an integer.
    - Different kinds, such as numbers and text, become objects in pandas, and are refused in
      arrays.
    - A column that some frames lack has missing values there.
    - Categoricals get the union of their categories. Conflicting orders are refused.
    - xarray objects with different labels are padded with NaN, and lose attributes that differ.

    A tile's result may change its length along `dim`, as with `coarsen`, if the tiles of each row
    and column agree. If it loses one of `dim`, each tile takes one place along that dimension.
    Tiles that `drop_failures` leaves out become NaN.

    Examples
    --------
    >>> map_batches(sorted, [3, 1, 2, 0], batch_size=2).compute(scheduler="sync")
    [1, 3, 0, 2]
    """
    options = step_options(locals())
    data = Delayeds.of(data) or data
    batching, first = checked_batching(batch_size, dim), first_batches(data)
    cut = (first.batching or Batching(None, None, are_given=True)) if first else None
    # Data in memory is cut exactly as asked, so its results may have to be joined first.
    is_cut_here = bool(first and cut and not (cut.are_given or _is_dask(first.inputs[0])))
    is_joined = is_cut_here and bool(batching.size or not (cost is None or callable(cost)))
    is_across = cut and (batching.dim not in (None, cut.dim) or (cut.is_tiled and batching.size))
    if cut is None or is_joined or is_across:
        return Job(step_node(fn, [data], options, batching=batching, gives="batches"))
    if batching.size:
        batching = Batching(batching.size, cut.dim)
        data = data._step("split", partial(_in_batches, batching), {}, batching=batching)
    return _own_step(data, "batch", fn, options, stands_alone=is_cut_here)


def map_groups(fn: Callable[..., Any], data: Any, by: Any, **options: Unpack[StepOptions]) -> Job:
    """Describe `fn(group, **shared)` for each group of a table's rows, with the results joined.

    The results are joined as by `map_batches`, in an order that depends on the keys alone. Rows
    whose key is missing are a group too.

    Parameters
    ----------
    fn
        It gets a DataFrame with all the columns, and the group's rows in their order. Unless the
        index has a name, or is not integers, the rows are numbered from 0.
    data
        A DataFrame, a Dask frame, a bag of rows, or DataFrames: a list of `Delayed`, or a job such
        as `read_table` gives.
    by
        The name of a column, or a list of names.
    **options
        The keywords of `map`. With `seed`, a group's generator depends on its key. `cost` and
        `key` are functions of the pair of a key and its group.

    Notes
    -----
    Every group has the column types of the whole table. So a new file that changes a column's type
    or categories changes every group, and a checkpoint runs them all again. A table with no rows
    gives an empty list. To get each group's key too, use `Job.group_by`.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"user": ["a", "b", "a"], "stars": [1, 5, 3]})
    >>> best = map_groups(lambda group: group.nlargest(1, "stars"), table, "user")
    >>> sorted(best.compute(scheduler="sync")["stars"])
    [3, 5]
    """
    by = checked_columns(by)
    if is_a(data, "pandas", "DataFrame") or is_a(data, "dask.dataframe", "DataFrame"):
        from shoal.pipeline.worker.shuffle_tables import check_columns

        check_columns(getattr(data, "_meta", data), by)
        data = as_tables(data)
    elif (delayeds := Delayeds.of(data)) or is_a(data, "dask.bag", "Bag"):
        data = as_tables(delayeds or data)
    elif not isinstance(data, Job):
        raise InputError(
            f"map_groups needs a DataFrame, a Dask frame or a job of tables, not {describe(data)}."
        )
    elif data._map() is None:  # Its whole result is the table.
        data = map_batches(unchanged, data, name=data.name)
    return _own_step(data.group_by(by), "values", fn, options, gives="batches")


def batches_from(read: Callable[..., Any], parts: Any, **options: Unpack[StepOptions]) -> Job:
    """For readers: a job with a batch for each of `parts`. It is saved only with later steps."""
    batching = Batching(None, None, are_given=True)
    return Job(step_node(read, [parts], options, batching=batching, gives="batches", is_cheap=True))


def _own_step(job: Job, verb: Any, fn: Any, options: StepOptions, **fields: Any) -> Job:
    """Add a step that takes no defaults from the one before."""
    own: Any = {"name": name_of(fn), "releases_gil": False}
    return job._step(verb, fn, own | {k: x for k, x in options.items() if x is not None}, **fields)


def first_batches(data: Any) -> Map | None:
    """Return the step that made a job's batches, or None if it is not a job of batches."""
    step = data._map() if isinstance(data, Job) else None
    if step is None or step.gives != "batches":
        return None
    while step.streams and (earlier := map_behind(step.inputs[0])) and earlier.gives == "batches":
        step = earlier
    return step


def _is_dask(data: Any) -> bool:
    return has_blocks(data) and (is_lazy(data) or isinstance(data, Delayeds))


def _in_batches(batching: Batching, batch: Any) -> Iterator[list[Any]]:
    batches = RowBatches(batch, batching)
    return ([batches.item(number)] for number in range(batches.length))


def submit(*collections: Any, **options: Any) -> Run:
    """Start any Dask collections, such as a `dask.delayed` graph, with the options of `compute`.

    The run's result is the one collection's, or a tuple for several. Lists and dicts of
    collections keep their form.

    `dask.delayed` functions run in child processes, so their arguments and results must be
    picklable. The tasks of arrays and frames stay on Dask's threads unless there is a `timeout`.
    With `errors="collect"`, a `Delayed` that needs a failed task gives that task's `Failure`.

    A checkpoint knows a task by its function, its arguments and the tasks that it needs, and not by
    its key. A task that writes files is skipped only if they are as it left them. A task that
    returns None and writes no file runs every time, and so do the tasks that need it.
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
    if all(builtins.map(is_lazy, collections)):
        found, repack = list(collections), tuple
    else:
        found, repack = unpack_collections(*collections)
    if not found:
        raise InputError(f"{verb} needs a Job, or a Dask collection such as dask.delayed(f)(x).")
    first = found[0]
    name = first.name if isinstance(first, Job) else key_split(next(flatten(first.__dask_keys__())))
    gather = partial(_repacked, repack, single)
    return Then(name=name, fn=gather, inputs=tuple(as_nodes(found, name)))


def _repacked(repack: Callable[[Any], tuple[Any, ...]], single: bool, *results: Any) -> Any:
    return repack(results)[0] if single else repack(results)
