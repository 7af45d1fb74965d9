"""A job as a Dask graph that is built in advance, for `dask.compute` and other graphs.

Its tasks are the run loop's own, on chunks of equal cost in place of measured ones.
"""

import dataclasses
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, NamedTuple

from dask.task_spec import List, Task, TaskRef
from dask.typing import Key

from shoal.cluster.schedulers import default_workers, running_worker, scheduler_of_task
from shoal.pipeline.environment.driver import DriverEnvironment
from shoal.pipeline.environment.module_globals import Collector
from shoal.pipeline.errors import failure_of, item_error
from shoal.pipeline.introspect.linked import linked
from shoal.pipeline.isolation import nesting
from shoal.pipeline.plan.balance import balance
from shoal.pipeline.plan.dask_blocks import Blocks
from shoal.pipeline.plan.from_dask import Graph, dict_task, materialize
from shoal.pipeline.plan.nodes import (
    DaskCollections,
    Gathered,
    JobBase,
    Node,
    Stage,
    Then,
    in_order,
)
from shoal.pipeline.plan.results import Combiner, Piece
from shoal.pipeline.plan.split import units_of
from shoal.pipeline.plan.units import Once, StreamedItems, Units
from shoal.pipeline.serialize.pickles import unpickled
from shoal.pipeline.serialize.shared_value import SharedValue
from shoal.pipeline.tracing import hooks
from shoal.pipeline.worker.blas import single_threaded
from shoal.pipeline.worker.context import context_of_task, move_if_job_is_ending
from shoal.pipeline.worker.copying.copies import copy_of
from shoal.pipeline.worker.functions import Safeguards, is_users_function
from shoal.pipeline.worker.parts import ChunkRequest
from shoal.pipeline.worker.task import LoadedStage, run_chunk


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
    """With `singly`, each batch is a chunk, under keys that no other graph of the job has."""

    def __init__(self, *, singly: bool = False) -> None:
        self._singly, self._suffix = singly, "_each" * singly
        self.graph: Graph = {}
        self.chunks: dict[Node, list[Key]] = {}
        self._dims: dict[Node, Any] = {}

    def add(self, last: Node) -> None:
        for node in in_order(last):
            key = self._result(node).key
            if isinstance(node, Stage):
                chunks = List(*map(TaskRef, self._add_chunks(node)))
                self.graph[key] = Task(key, _combine, _bare(node), self._dims[node], chunks)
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
        info = _StageInfo(stage.name, stage.unit, stage.releases_gil, bool(stage.functions.op))
        self.chunks[stage] = []
        for number, (function, *rest) in enumerate(self._calls(stage)):
            self.chunks[stage].append(key := (prefix, number))
            self.graph[key] = Task(key, function, loaded, info, *rest)
        return self.chunks[stage]

    def _calls(self, stage: Stage) -> list[tuple[Any, ...]]:
        """Return the function and the last arguments of each chunk's task."""
        if stage.streams and len(stage.inputs) == 1:
            self._dims[stage] = self._dims[stage.inputs[0]]
            return [(_run_following, TaskRef(key)) for key in self.chunks[stage.inputs[0]]]
        if stage.producers:
            self._dims[stage] = stage.batching and stage.batching.dim
            units, count = TaskRef(stage.key_prefix(f"_units{self._suffix}")), chunk_count()
            inputs = List(*map(self._argument, stage.inputs))
            self.graph[units.key] = Task(units.key, _make_source, _bare(stage), inputs)
            return [(_run_share, units, number, count) for number in range(count)]
        source = _listed(units_of(stage, stage.inputs))
        self._dims[stage] = source.dim
        if isinstance(source, Blocks):
            self.graph.update(source.graph)
            return [(_run_block, number, TaskRef(key)) for number, key in enumerate(source.keys)]
        if self._singly and stage.batching:
            groups: Sequence[Sequence[int]] = [range(n, n + 1) for n in range(source.length or 0)]
        else:
            groups = cut(stage, source)
        return [(_run, group, SharedValue(source.items(group), maps="by file")) for group in groups]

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


class _StageInfo(NamedTuple):
    """What a chunk's task needs to know of its stage."""

    name: str
    unit: str
    releases_gil: bool
    folds: bool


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


def _make_source(stage: SharedValue, inputs: list[Any]) -> Units:
    values = [value.value() if isinstance(value, SharedValue) else value for value in inputs]
    return _listed(units_of(stage.value(), values))


def _run_share(
    loaded: LoadedStage, info: _StageInfo, source: Units, number: int, count: int
) -> SharedValue:
    length = source.length or 0
    positions = range(length * number // count, length * (number + 1) // count)
    return (
        _run(loaded, info, positions, SharedValue(source.items(positions)))
        if positions
        else SharedValue([])
    )


def _run_following(loaded: LoadedStage, info: _StageInfo, chunk: SharedValue) -> SharedValue:
    """Run the units of one of the earlier stage's chunks."""
    pieces = pieces_in(chunk)
    positions = [position for piece in pieces for position in piece.positions]
    items = [value for piece in pieces for value in piece.values]
    return _run(loaded, info, positions, SharedValue(items)) if items else SharedValue([])


def _run_block(loaded: LoadedStage, info: _StageInfo, position: int, block: Any) -> SharedValue:
    return _run(loaded, info, [position], SharedValue([block]))


def _run(
    loaded: LoadedStage, info: _StageInfo, positions: Sequence[int], items: SharedValue
) -> SharedValue:
    """Run a chunk where this task's scheduler runs users' code, and raise if a unit fails."""
    context, isolate = context_of_task()
    request = ChunkRequest(positions, pickle_results=running_worker() is not None)
    if isolate and (context.resources.needs_children or not info.releases_gil):
        outcome = run_chunk(loaded, request, items.pickled(), context, True)
    else:
        outcome = run_chunk(loaded, request, items.value(), context, False)
    if outcome.interrupted:
        raise KeyboardInterrupt
    if log := hooks.current():  # The job is a part of a graph that has a checkpoint.
        for accesses in filter(None, (part.accesses for part in outcome.parts)):
            for states in (accesses.stage, *accesses.units.values()):
                log.include(states)
    failed = next((part for part in outcome.parts if part.fault), None)
    if fault := failed.fault if failed else outcome.fault:
        if not failed and not outcome.in_setup:
            raise fault.error
        offset = failed.offsets.start if failed else 0
        failure = failure_of(positions[offset], items.value()[offset], fault)
        name = fault.step[0] if fault.step else info.name
        raise item_error(f"{info.unit.capitalize()} {failure.index} of {name!r}", [failure])
    if sum(len(part.offsets) for part in outcome.parts) < len(positions):
        move_if_job_is_ending()
        raise RuntimeError(f"A chunk of {info.name!r} was cancelled.")
    return SharedValue([(positions[p.offsets.start : p.offsets.stop], p) for p in outcome.parts])


def pieces_in(chunk: SharedValue) -> list[Piece]:
    return [Piece(where, unpickled(part.values)) for where, part in chunk.value()]


def _combine(stage: SharedValue, dim: Any, chunks: list[SharedValue]) -> Any:
    combiner = Combiner(stage.value(), dim)
    for chunk in chunks:
        for piece in pieces_in(chunk):
            combiner.add(piece)
    return combiner.result()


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
