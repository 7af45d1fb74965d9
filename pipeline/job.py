"""`Job`: what to compute, with the methods that add a step to it or run it."""

import operator
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Unpack

from dask.base import DaskMethodsMixin, dont_optimize
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

from shoal._errors import InputError, whole_number
from shoal.cluster.schedulers import DefaultGet
from shoal.pipeline.driver.explain import Plan, plan
from shoal.pipeline.driver.options import Options
from shoal.pipeline.driver.run import Run
from shoal.pipeline.io.urls import StorageOptions, Url
from shoal.pipeline.plan import to_dask
from shoal.pipeline.plan.fuse import Fusing, fuse
from shoal.pipeline.plan.nodes import (
    NO_INITIAL,
    Batching,
    Each,
    Gives,
    JobBase,
    Map,
    Node,
    Reduce,
    Saving,
    Then,
    map_behind,
)
from shoal.pipeline.plan.outline import outline
from shoal.pipeline.steps import StepOptions, as_nodes, check_callable, is_lazy, step_node
from shoal.pipeline.worker.functions import Step, unchanged
from shoal.pipeline.worker.reduction import Collect
from shoal.pipeline.worker.shuffle import Shuffle, Transposition, checked_columns, pieces_of
from shoal.pipeline.worker.verbs import Verb


class Job(JobBase, DaskMethodsMixin):
    """What to compute. It is lazy and immutable, and is a Dask collection.

    Jobs come from `map`, `map_batches`, `map_groups`, `read_table` and the workloads.

    `dask.compute(job)` and `client.compute(job)` build the whole graph in advance. So they read a
    generator to its end, have no checkpoint or retries, and share no steps between jobs.
    """

    def __init__(self, node: Node, facts: Mapping[str, Any] | None = None) -> None:
        self._node, self._facts = node, dict(facts or {})
        self._delayed: Delayed | None = None

    @property
    def name(self) -> str:
        """What progress, errors and the dashboard call the job."""
        return self._node.name

    def map(self, fn: Callable[..., Any], **options: Unpack[StepOptions]) -> "Job":
        """Apply `fn` to each item, batch or record, in the same task where that is possible.

        The keywords are those of `shoal.map`. By default, `name` and `releases_gil` are as the
        step before has them.
        """
        return self._step("map", fn, options)

    def filter(self, fn: Callable[..., Any], **options: Unpack[StepOptions]) -> "Job":
        """Keep the items or records of which `fn` is true, in order. It takes `map`'s keywords.

        For a job of batches, `fn` gets a batch, and gives True or False for each of its rows,
        or for all of it.

        Examples
        --------
        >>> import shoal
        >>> shoal.map(len, ["a", "", "bcd"]).filter(bool).compute(scheduler="sync")
        [1, 3]
        """
        verb: Verb = "mask" if self._gives == "batches" else "filter"
        return self._step(verb, fn, options, has_gaps=True, gives_groups=self._gives_groups)

    def flat_map(self, fn: Callable[..., Any], **options: Unpack[StepOptions]) -> "Job":
        """Give the records that `fn` returns or yields, in order. It takes `map`'s keywords.

        Later steps take one record at a time, and a record fails on its own.

        `fn` may return None for no records. Text, a dict or a DataFrame is refused, since its parts
        are seldom what was meant. A generator's records are stored as it yields them, so they need
        not fit in memory. With `seed`, a later step's `rng` depends on the record's position, which
        a `filter` does not change.

        Examples
        --------
        >>> import shoal
        >>> shoal.map(str.lower, ["A B", "", "C"]).flat_map(str.split).compute(scheduler="sync")
        ['a', 'b', 'c']
        """
        return self._step("flat_map", fn, options, gives="records", has_gaps=False)

    def drop_failures(self) -> "Job":
        """Leave out the items, batches or records that have failed in the steps so far.

        They do not end the run, unless `errors="raise"` or `max_failures` says so, and are
        still among its `failures`.
        """
        form = {"has_gaps": True, "gives_groups": self._gives_groups}
        return self._step("map", unchanged, {}, drops_failures=True, internal=True, **form)

    def group_by(self, key: Any, *, partitions: int | None = None) -> "Job":
        """Give `(key, values)` for each distinct key, with the values in their order.

        Keys that are equal meet, and all missing ones are the key None. The order of the groups
        depends on the input alone.

        Parameters
        ----------
        key
            A function of an item or record. For a job of tables, the name of a column, or a list
            of names; `values` is then a DataFrame.
        partitions
            In how many buckets the values are gathered, each of which a worker must hold. By
            default that follows from their size. It never changes the result.

        Notes
        -----
        A key is text, bytes, a number, a date or time, a path, a UUID or an enum, or else a tuple,
        frozenset or frozen dataclass of those. Keys are compared as in a dict, so 1 and 1.0 are one
        key.

        If finding a key may fail, do that in a `map`, and call `drop_failures` before `group_by`.
        With `seed`, the next step's `rng` depends on the group's key. One group must fit in a
        worker's memory.

        Examples
        --------
        >>> import shoal
        >>> sorted(shoal.map(str, [7, 10, 8]).group_by(len).compute(scheduler="sync"))
        [(1, ['7', '8']), (2, ['10'])]
        """
        shuffle = Shuffle(
            None if callable(key) else checked_columns(key),
            None if partitions is None else whole_number("partitions", partitions, 1),
        )
        verb, fn = ("key", key) if callable(key) else ("map", unchanged)
        scattered = self._step(verb, fn, {}, scatter=shuffle, internal=True)  # type: ignore[arg-type]
        merged = step_node(
            shuffle.merge,
            [scattered],
            {"name": self.name, "releases_gil": scattered._node.releases_gil},  # type: ignore[attr-defined]
            "split",
            streams=True,
            merges=shuffle,
            gives_groups=True,
            internal=True,
        )
        return Job(merged, self._facts)

    def transposed(
        self, count: int, fn: Callable[..., Any] = list, **options: Unpack[StepOptions]
    ) -> "Job":
        """Give `count` items, of which number i is `fn` of a list of every item's i-th piece.

        Each of this job's items, batches or records must be a list of `count` pieces. Pieces go
        from worker to worker, and keep their order. It takes `map`'s keywords, but for `cost`.

        Examples
        --------
        >>> import shoal
        >>> shoal.map(divmod, [7, 9], [2, 4]).transposed(2).compute(scheduler="sync")
        [[3, 2], [1, 1]]
        """
        if options.get("cost") is not None:
            raise InputError("transposed takes no cost, since its items are never on the driver.")
        shuffle = Transposition((), whole_number("count", count, 1))
        scattered = self._step("map", unchanged, {}, scatter=shuffle, internal=True)
        own: Any = {"name": self.name, "releases_gil": scattered._node.releases_gil}  # type: ignore[attr-defined]
        own |= {name: value for name, value in options.items() if value is not None}
        node = step_node(fn, [scattered], own, streams=True, merges=shuffle, is_cheap=True)
        functions = node.functions._replace(steps=(Step(pieces_of), *node.functions.steps))
        return Job(replace(node, functions=functions), self._facts)

    def reduce(self, op: Callable[[Any, Any], Any], initial: Any = NO_INITIAL) -> "Job":
        """Combine the items, batches or records in pairs, keeping their order.

        The pairs follow one tree over the positions, so a float sum is the same on any scheduler.
        `initial` is combined with the total once, and is the result if there are no items.
        """
        check_callable("op", op)
        return self._reduced(op, initial)

    def then(
        self, fn: Callable[..., Any], *others: "Job | Delayed", name: str | None = None
    ) -> "Job":
        """Call `fn` on the driver, with the whole result and then those of `others`.

        If it returns a job, that runs next, and gives the result. `name` is the new job's, which
        by default keeps this one's.
        """
        check_callable("fn", fn)
        if not all(map(is_lazy, others)):
            raise InputError("then takes other jobs after the function. Bind values with partial.")
        inputs = tuple(as_nodes([self, *others], self.name))
        node = Then(name=str(name or self.name), fn=fn, inputs=inputs, is_named=bool(name))
        return Job(node, self._facts)

    def then_each(self, fn: Callable[[Any], Any]) -> "Job":
        """Call `fn` on the driver with each item, batch or record as it is made, in any order.

        The result is a list of what it returns, in the job's order. The driver holds only that.
        """
        check_callable("fn", fn)
        return Job(Each(name=self.name, source=self._as_map(), fn=fn), self._facts)

    def to_parquet(
        self, url: Url, *, partition_on: Any = None, storage_options: StorageOptions = None
    ) -> "Job":
        """Describe writing the rows to a folder of Parquet files, from the workers.

        The folder appears whole or not at all, and an older one outlives a failure. The job's
        result is the folder's URL.

        Parameters
        ----------
        url
            A folder that every worker can reach, on any fsspec file system.
        partition_on
            The name of a column, or a list of names, with a folder for each of their values.
        storage_options
            For the file system.

        Notes
        -----
        A job of batches writes a file for each batch. Other jobs, and any with `partition_on`, are
        written in two passes to files of about 64 MB, and need room for two copies until the end.

        A Series or 1-d array is one column if it comes from a batch. From an item, an array or a
        Series with text labels is one row. A batch's dict of arrays has a column for each.

        Nullable types, time zones and categories of text are kept. Other categories are stored as
        their values, times in seconds as milliseconds, and times of several zones in UTC. Dask
        reads only columns whose labels are text.

        New files wait in `.NAME.partial`, beside the folder, so on S3 you need rights to the parent
        prefix. On an object store, the file `0-UNFINISHED.parquet` makes readers fail while the old
        files are being replaced. If the run is killed during the swap, the next run that writes to
        the URL first makes one table whole again.
        """
        from shoal.pipeline.sinks.parquet.job import parquet_job

        return parquet_job(self, url, partition_on, storage_options)

    def to_zarr(
        self, url: Url, *, overwrite: bool = False, storage_options: StorageOptions = None
    ) -> "Job":
        """Describe writing a job of arrays or xarray objects to a Zarr store, from the workers.

        The store appears whole or not at all. The job's result is the store, opened lazily.

        Parameters
        ----------
        url
            A folder that every worker can reach, on any fsspec file system.
        overwrite
            Replace a store that holds other results, once the new one is complete.
        storage_options
            For the file system.

        Notes
        -----
        With the checkpoint that wrote it, a finished store is opened if the results are the same.
        If some tiles have changed, `overwrite` is needed, and the other tiles are taken from the
        old store. A replacement is built in `URL.shoal-partial`.

        A missing tile becomes NaN or NaT, which is refused for booleans and text. Encodings such as
        `scale_factor` are kept only if every value reads back unchanged. Attributes are stored as
        JSON, and those that differ between tiles are dropped.

        If the input is a store without consolidated metadata, select its variables by name, as in
        `dataset[["rain", "heat"]]`. Otherwise xarray lists them in a new order each time, and a
        checkpoint does not recognise the tiles.
        """
        from shoal.pipeline.sinks.zarr.tiles.job import zarr_job

        return zarr_job(self, url, overwrite, storage_options)

    def saved(self) -> "Job":
        """Return this map as a stage of its own, so that an edit below does not repeat it.

        A new stage also starts in these places:

        - after `flat_map`, `drop_failures`, `group_by`, `kept`, `reduce` and `then`, and at
          `transposed`;
        - after a step that two others read;
        - at a step that has a `cost`, has other `resources` or `releases_gil`, or zips several
          jobs;
        - before and after a step that has `max_concurrent`;
        - at `shoal.map(fn, job)`, if the run has a checkpoint, a timeout or retries, or collects
          failures.
        """
        return self._saving("saved", True)

    def unsaved(self) -> "Job":
        """Return this map with its results left out of checkpoints.

        For a stage that is quicker to repeat than to save, or whose state is kept elsewhere.
        """
        return self._saving("unsaved", False)

    def kept(self) -> "Job":
        """Return this map with its results kept until the run ends, where the workers hold them.

        The jobs that `then` functions return can read them again and again, as in a fit.
        """
        if self._map() is None:
            raise InputError("kept applies to a map or a map_batches, before any reduce or then.")
        return self._saving("kept", None)

    def with_facts(self, **facts: Any) -> "Job":
        """Return this job with facts for its plan to show, such as how many pairs it compares.

        A fact may be a job, which only `plan` computes.
        """
        return Job(self._node, self._facts | facts)

    def plan(self, *, checkpoint: str | os.PathLike[str] | None = None) -> Plan:
        """Say what would run: units, chunks, imbalance, shared bytes, and work already saved.

        The plan has `units`, `chunks`, `imbalance`, `shared_bytes` and `saved`, in total and for
        each of its `stages`. A unit is an item, a batch or a group, and a chunk is the units that
        go to a worker together. A stage's `notes` say what would run again and why.
        """
        lazy = {name: fact for name, fact in self._facts.items() if isinstance(fact, Job)}
        found = ()
        if lazy:
            first, *others = lazy.values()
            found = first.then(lambda *facts: facts, *others).compute()
        return plan(self._node, self._facts | dict(zip(lazy, found, strict=True)), checkpoint)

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

        Notes
        -----
        A checkpoint is refused if everyone can write to it, or if another user put it in a public
        folder such as /tmp. A folder that your group shares is trusted.

        A checkpoint sees the files that go through Python's `open`, SQLite's files, and the paths
        among a program's arguments. It also sees the native readers of pyarrow, h5py, PyTables,
        xarray, safetensors, soundfile, Polars, DuckDB, OpenCV, Rasterio and ONNX Runtime.

        Use `inputs` for anything else that decides a result. That includes a variable that only a
        library looks up, the version of a library's own dependency, what lies behind an open
        connection, and a module or global variable whose name is worked out during the run.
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
        """Return a job of tables or rows as a Dask frame, with a partition for each batch.

        Items, records and groups share partitions.

        `meta` is an empty frame or series like the result. If it is not given, the first batch
        with rows is computed to find it, and all batches if that has a categorical. A batch whose
        values do not fit is refused.
        """
        from shoal.pipeline.plan.to_collections import to_frame

        return to_frame(self._fused, meta)

    def __repr__(self) -> str:
        return f"<Job {self.name!r}>"

    def _repr_html_(self) -> str:
        known = {name: fact for name, fact in self._facts.items() if not isinstance(fact, Job)}
        return outline(fuse(self._node, Fusing(keeps_maps_apart=True)), known)

    def __iter__(self) -> Any:
        raise TypeError("A Job is lazy. Iterate over job.submit(), or call job.compute().")

    def _map(self) -> Map | None:
        """Return the last map, if the job still has that map's units."""
        return None if isinstance(self._node, Reduce) else map_behind(self._node)

    @property
    def _gives(self) -> Gives:
        return earlier.gives if (earlier := self._map()) else "items"

    @property
    def _gives_groups(self) -> bool:
        return bool((earlier := self._map()) and earlier.gives_groups)

    def _step(self, verb: Verb, fn: Any, options: StepOptions, **fields: Any) -> "Job":
        """Add a step, which has the form of the one before but for the `Map`'s `fields`."""
        if (earlier := self._map()) is None:
            return Job(step_node(fn, [self], options, verb, **fields), self._facts)
        options = options.copy()
        options["name"] = options.get("name") or self.name
        if options.get("releases_gil") is None:
            options["releases_gil"] = earlier.releases_gil
        if (
            earlier.gives_groups and options.get("seed") is not None
        ):  # A new group moves the others.
            options["key"] = options.get("key") or operator.itemgetter(0)
        if earlier.gives == "records" and options.get("cost") is not None:
            raise InputError("cost is for items and batches. Records run in their order.")
        batching = earlier.batching or Batching(None, None)
        form = {
            "streams": True,
            "batching": batching if earlier.gives == "batches" else None,
            "gives": earlier.gives,
            "has_gaps": earlier.has_gaps,
            "takes_gaps": earlier.has_gaps,
            "takes_records": earlier.gives == "records",
        }
        return Job(step_node(fn, [self], options, verb, **form | fields), self._facts)

    def _reduced(self, op: Any, initial: Any = NO_INITIAL) -> "Job":
        return Job(
            Reduce(name=self.name, source=self._as_map(), op=op, initial=initial), self._facts
        )

    def _as_map(self) -> Any:
        return self._node if self._map() else self.map(unchanged, name=self.name)._node

    def _collect(self, fn: Callable[[list[Any]], Any]) -> "Job":
        """For sinks: give a list of `fn` of consecutive items, batches or records, run by run."""
        return self._reduced(Collect(fn))

    def _saving(self, method: str, saved: bool | None) -> "Job":
        node = self._node
        source = node.source if isinstance(node, Reduce) else node
        if not isinstance(source, Map | Saving):
            raise InputError(f"{method} applies to a map or a map_batches, before any then.")
        job = Job(Saving(name=self.name, source=source, saved=saved), self._facts)
        return job._reduced(node.op, node.initial) if isinstance(node, Reduce) else job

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
        (node,) = as_nodes([rebuild(graph, *arguments, rename=rename)], self.name)
        return Job(node, self._facts)

    __dask_scheduler__ = DefaultGet()
    __dask_optimize__ = staticmethod(dont_optimize)
