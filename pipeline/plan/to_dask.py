"""A job as a Dask graph that is built in advance, for `dask.compute` and other graphs.

Its tasks are the run loop's own, on chunks of equal cost in place of measured ones.
"""

import dataclasses
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

from dask.task_spec import List, Task, TaskRef
from dask.typing import Key

from shoal.cluster.schedulers import default_workers, scheduler_of_task
from shoal.pipeline.environment.driver import DriverEnvironment
from shoal.pipeline.environment.module_globals import Collector
from shoal.pipeline.introspect.linked import linked
from shoal.pipeline.isolation import nesting
from shoal.pipeline.plan import dask_tasks
from shoal.pipeline.plan.balance import balance
from shoal.pipeline.plan.dask_blocks import Blocks
from shoal.pipeline.plan.dask_tasks import StageInfo, pieces_in
from shoal.pipeline.plan.from_dask import Graph, dict_task, materialize
from shoal.pipeline.plan.nodes import (
    DaskCollections,
    Each,
    Gathered,
    JobBase,
    Node,
    Stage,
    Then,
    in_order,
)
from shoal.pipeline.plan.results import Combiner, in_position_order, taken, whole_of
from shoal.pipeline.plan.split import units_of
from shoal.pipeline.plan.units import Once, StreamedItems, Units
from shoal.pipeline.serialize.shared_value import SharedValue
from shoal.pipeline.tracing import hooks
from shoal.pipeline.worker.blas import single_threaded
from shoal.pipeline.worker.copying.copies import copy_of
from shoal.pipeline.worker.functions import Safeguards, is_users_function
from shoal.pipeline.worker.loaded_stage import LoadedStage
from shoal.pipeline.worker.shuffle import Shuffle

# Each chunk has a task for each bucket, so a bucket is to hold several chunks' worth.
_CHUNKS_A_BUCKET, _MOST_BUCKETS = 8, 64


def result_key(node: Node) -> str:
    return node.key_prefix("_result")


def chunk_count() -> int:
    return max(64, 4 * default_workers())


def build(last: Node) -> Graph:
    """Return the graph in which `result_key(last)` is the result of a fused plan."""
    builder = GraphBuilder()
    builder.add(last)
    return builder.graph


class GraphBuilder:
    """With `singly`, chunks are in order, and each batch is one. No other graph has their keys."""

    def __init__(self, *, singly: bool = False) -> None:
        self._singly, self._suffix = singly, "_each" * singly
        self.graph: Graph = {}
        self.chunks: dict[Node, list[Key]] = {}
        self._dims: dict[Node, Any] = {}
        self._expands = False

    def add(self, last: Node) -> None:
        self._expands = any(isinstance(x, Stage) and x.functions.expands for x in in_order(last))
        for node in in_order(last):
            key = self._result(node).key
            if isinstance(node, Stage):
                chunks = List(*map(TaskRef, self._add_chunks(node)))
                self.graph[key] = Task(key, _combine, _bare(node), self._dims[node], chunks)
            elif isinstance(node, Each):
                bare = SharedValue(dataclasses.replace(node, source=_bare(node.source).value()))
                chunks = List(*map(TaskRef, self.chunks[node.source]))
                self.graph[key] = Task(key, _each, bare, self._dims[node.source], chunks)
            elif isinstance(node, Then):
                inputs = map(self._result, node.inputs)
                self.graph[key] = Task(key, _then, SharedValue(node.fn), *inputs)
            elif isinstance(node, DaskCollections):
                collections = materialize(node.collections)
                self.graph.update(collections.graph)
                self.graph[key] = Task(key, list, List(*map(TaskRef, collections.keys)))

    def _result(self, node: Node) -> TaskRef:
        return TaskRef(
            result_key(node.source if isinstance(node, Gathered) else node) + self._suffix
        )

    def _add_chunks(self, stage: Stage) -> list[Key]:
        loaded, prefix = TaskRef(stage.key_prefix("_inputs")), stage.key_prefix(self._suffix)
        shared = dict_task({name: self._argument(x) for name, x in _linked(stage).items()})
        functions, driver = SharedValue(stage.functions, maps="by file"), _Driver.of(stage)
        self.graph[loaded.key] = Task(loaded.key, _load_stage, functions, shared, driver)
        info, calls, keys = StageInfo.of(stage, self._expands), self._calls(stage), list[Key]()
        for number, (function, *rest) in enumerate(calls):
            keys.append(key := (prefix, number))
            inputs = loaded
            if (most := stage.demand.max_concurrent) and number >= most:  # It waits its turn.
                before = TaskRef(keys[number - most])
                inputs = self._add(stage, "turn", [number], _after, loaded, before)
            self.graph[key] = Task(key, function, inputs, info, *rest)
        self.chunks[stage] = self._renumbered(stage, keys) if stage.functions.expands else keys
        return self.chunks[stage]

    def _add(self, stage: Stage, role: str, place: Any, *call: Any) -> TaskRef:
        key = stage.key_prefix(f"_{role}{self._suffix}"), *place
        self.graph[key] = Task(key, *call)
        return TaskRef(key)

    def _renumbered(self, stage: Stage, keys: list[Key]) -> list[Key]:
        """Give the next stage's units their positions, which all the chunks' counts decide."""
        chunks = list(enumerate(map(TaskRef, keys)))
        counts = [self._add(stage, "count", [n], dask_tasks.counts_in, x) for n, x in chunks]
        starts = self._add(stage, "starts", [0], dask_tasks.starts_of, List(*counts))
        expand = dask_tasks.expanded
        return [self._add(stage, "units", [n], expand, x, starts).key for n, x in chunks]

    def _bucket_calls(self, stage: Stage, shuffle: Shuffle) -> list[tuple[Any, ...]]:
        chunks = list(enumerate(map(TaskRef, self.chunks[stage.inputs[0]])))
        wanted = max(len(chunks) // _CHUNKS_A_BUCKET, min(len(chunks), default_workers()), 1)
        count = shuffle.partitions or min(1 << (wanted - 1).bit_length(), _MOST_BUCKETS)
        calls = []
        for bucket in range(count):
            call = dask_tasks.share_of_bucket, SharedValue(shuffle), bucket, count
            shares = [self._add(stage, "bucket", [bucket, n], *call, x) for n, x in chunks]
            calls.append((dask_tasks.run_bucket, SharedValue(shuffle), bucket, List(*shares)))
        return calls

    def _calls(self, stage: Stage) -> list[tuple[Any, ...]]:
        """Return the function and the last arguments of each chunk's task."""
        if stage.streams and len(stage.inputs) == 1:
            self._dims[stage] = stage.inputs[0].next_dim(self._dims[stage.inputs[0]])
            if stage.merges:
                return self._bucket_calls(stage, stage.merges)
            return [(dask_tasks.run_following, TaskRef(x)) for x in self.chunks[stage.inputs[0]]]
        if stage.producers:
            self._dims[stage] = stage.batching and stage.batching.dim
            units, count = TaskRef(stage.key_prefix(f"_units{self._suffix}")), chunk_count()
            inputs = List(*map(self._argument, stage.inputs))
            self.graph[units.key] = Task(units.key, _make_source, _bare(stage), inputs)
            if stage.batching and stage.batching.is_tiled:
                self._dims[stage] = Task(None, getattr, units, "dim")
            return [(dask_tasks.run_share, units, number, count) for number in range(count)]
        source = _listed(units_of(stage, stage.inputs))
        self._dims[stage] = source.dim
        if isinstance(source, Blocks):
            self.graph.update(source.graph)
            return [
                (dask_tasks.run_block, n, TaskRef(key), *dask_tasks.tiles_at(source, [n]))
                for n, key in enumerate(source.keys)
            ]
        if self._singly and stage.gives == "batches":
            groups: Sequence[Sequence[int]] = [range(n, n + 1) for n in range(source.length or 0)]
        else:
            groups = cut(dataclasses.replace(stage, cost=None) if self._singly else stage, source)
        items = (SharedValue(source.items(x), maps="by file") for x in groups)
        pairs = zip(groups, items, strict=True)
        return [(dask_tasks.run, x, own, *dask_tasks.tiles_at(source, x)) for x, own in pairs]

    def _argument(self, value: Any) -> Any:
        if isinstance(value, Once):
            listed = StreamedItems([value]).listed()
            value = listed.items(range(listed.length))
        return self._result(value) if isinstance(value, Node) else SharedValue(value)


def cut(stage: Stage, source: Units) -> Sequence[Sequence[int]]:
    """Cut units into chunks of equal cost, or of equal length if there are no costs."""
    length = source.length or 0
    count, costs = min(length, chunk_count()), source.costs(stage, range(length))
    if not count:
        return []
    if costs:
        return balance(costs, count)
    return [range(*ends) for ends in pairwise(length * n // count for n in range(count + 1))]


class _Driver(DriverEnvironment):
    """What a stage's tasks need of the driver, as it was when the graph was built."""

    safeguards: Safeguards
    variables: SharedValue

    @classmethod
    def of(cls, stage: Stage) -> "_Driver":
        driver = cls(*DriverEnvironment.capture())
        driver.safeguards = Safeguards.of(stage.functions, stage.releases_gil)
        given = [
            x for x in (*stage.inputs, *stage.shared.values()) if not isinstance(x, Node | Once)
        ]
        used = [stage.functions, given] if driver.safeguards.follows_driver else []
        driver.variables = SharedValue(Collector().collect(used))
        return driver


def _linked(stage: Stage) -> dict[str, Any]:
    made = {name: value for name, value in stage.shared.items() if isinstance(value, Node | Once)}
    if not Safeguards.of(stage.functions, stage.releases_gil).copies:
        return stage.shared
    whole = made | linked({name: x for name, x in stage.shared.items() if name not in made})
    return {name: whole[name] for name in stage.shared if name in whole}


def _bare(stage: Stage) -> SharedValue:
    """Return a stage without its data or its random id, so that a checkpoint knows its tasks."""
    inputs = (None,) * len(stage.inputs)
    return SharedValue(dataclasses.replace(stage, id="", inputs=inputs, shared={}, cost=None))


def _listed(source: Units) -> Units:
    return source.listed() if isinstance(source, StreamedItems) else source


def _load_stage(functions: SharedValue, shared: dict[str, Any], driver: _Driver) -> LoadedStage:
    shared_values = {
        name: value if isinstance(value, SharedValue) else SharedValue(value)
        for name, value in shared.items()
    }
    safeguards = driver.safeguards._replace(records=hooks.current() is not None)
    return LoadedStage(
        functions, shared_values, driver.variables, DriverEnvironment(*driver), safeguards
    )


def _after(value: Any, earlier: Any) -> Any:
    return value


def _make_source(stage: SharedValue, inputs: list[Any]) -> Units:
    values = [value.value() if isinstance(value, SharedValue) else value for value in inputs]
    return _listed(units_of(stage.value(), values))


def _combine(stage: SharedValue, dim: Any, chunks: list[SharedValue]) -> Any:
    combiner = Combiner(stage.value(), dim)
    for chunk in chunks:
        for piece in pieces_in(chunk):
            combiner.add(piece)
    return combiner.result()


def _each(node: SharedValue, dim: Any, chunks: list[SharedValue]) -> Any:
    values = in_position_order(piece for chunk in chunks for piece in pieces_in(chunk))
    return whole_of(node.value(), [taken(node.value(), copy_of(x)) for x in values], dim)


def _then(fn: SharedValue, *values: Any) -> Any:
    with nesting.running_items(), single_threaded():
        # Dask may give the same results to other tasks.
        value = fn.value()(*(map(copy_of, values) if is_users_function(fn.value()) else values))
    return _computed(value) if isinstance(value, JobBase) else value


def _computed(job: Any) -> Any:
    """Run a job that `then` has returned, on the scheduler that runs this task."""
    # A checkpoint hears only what this task's own thread reads.
    if nesting.inside_item() or hooks.current():
        with nesting.running_items():
            return job.compute()
    with scheduler_of_task() as scheduler, ThreadPoolExecutor(1) as outside:
        return outside.submit(job.compute, scheduler=scheduler, progress=False).result()
