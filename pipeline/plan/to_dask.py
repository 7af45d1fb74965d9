"""A job as a Dask graph that is built in advance, for `dask.compute` and other graphs.

Its tasks are the run loop's own, on chunks of equal cost in place of measured ones.
"""

import dataclasses
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from dask.task_spec import List, Task, TaskRef
from dask.typing import Key

from shoal.cluster.schedulers import default_workers, running_worker
from shoal.pipeline.environment.driver import Surroundings
from shoal.pipeline.environment.module_globals import Collector
from shoal.pipeline.errors import failure_of, item_error
from shoal.pipeline.introspect.linked import linked
from shoal.pipeline.isolation import nesting
from shoal.pipeline.plan.balance import balance
from shoal.pipeline.plan.dask_blocks import Blocks
from shoal.pipeline.plan.from_dask import Graph, dict_task, materialize
from shoal.pipeline.plan.nodes import Described, Foreign, Node, Stage, Then, in_order
from shoal.pipeline.plan.results import Combiner, Piece
from shoal.pipeline.plan.units import Once, Source, Stream, source_of
from shoal.pipeline.serialize.pickles import opened
from shoal.pipeline.serialize.shared_value import Box
from shoal.pipeline.tracing import hooks
from shoal.pipeline.worker.blas import single_threaded
from shoal.pipeline.worker.context import move_if_job_is_ending, site_of_task
from shoal.pipeline.worker.copying.copies import copy_of
from shoal.pipeline.worker.parts import Order
from shoal.pipeline.worker.run_units import Safeguards, is_users_function
from shoal.pipeline.worker.task import Work, run_chunk


def result_key(node: Node) -> str:
    return node.key_prefix("_result")


def chunk_count() -> int:
    return max(64, 4 * default_workers())


def build(last: Node) -> Graph:
    """Return the graph whose `result_key(last)` is the job's result."""
    graph: Graph = {}
    for node in in_order(last):
        key = result_key(node)
        if isinstance(node, Stage):
            chunks, dim = add_chunks(graph, node)
            graph[key] = Task(key, _combine, _bare(node), dim, List(*map(TaskRef, chunks)))
        elif isinstance(node, Then):
            inputs = [TaskRef(result_key(source)) for source in node.inputs]
            graph[key] = Task(key, _then, Box(node.fn), *inputs)
        else:
            assert isinstance(node, Foreign)
            foreign = materialize(node.collections)
            graph.update(foreign.graph)
            graph[key] = Task(key, list, List(*map(TaskRef, foreign.keys)))
    return graph


def add_chunks(graph: Graph, stage: Stage, *, singly: bool = False) -> tuple[list[Key], Any]:
    """Add a stage's chunk tasks. Return their keys, and the dimension that batches cut."""
    work, prefix = TaskRef(stage.key_prefix("_inputs")), stage.key_prefix()
    shared = {name: _argument(value) for name, value in _linked(stage).items()}
    recipe, driver = Box(stage.recipe, maps="by file"), _Driver.of(stage)
    graph[work.key] = Task(work.key, _make_work, recipe, dict_task(shared), driver)
    form = _Form(stage.name, stage.unit, stage.releases_gil, stage.recipe.op is not None)
    if any(isinstance(value, Node) for value in stage.inputs):
        units = TaskRef(stage.key_prefix("_units"))
        inputs = [_argument(value) for value in stage.inputs]
        graph[units.key] = Task(units.key, _make_source, _bare(stage), List(*inputs))
        count = chunk_count()
        arguments: list[tuple[Any, ...]] = [(_run_share, units, n, count) for n in range(count)]
        dim = stage.batching and stage.batching.dim
    else:
        source = _listed(source_of(stage, stage.inputs))
        dim = getattr(source, "dim", None)
        if isinstance(source, Blocks):
            graph.update(source.graph)
            arguments = [(_run_block, n, TaskRef(key)) for n, key in enumerate(source.keys)]
        else:
            groups = (
                [range(n, n + 1) for n in range(source.length or 0)]
                if singly
                else cut(stage, source)
            )
            arguments = [
                (_run, group, Box(source.items(group), maps="by file")) for group in groups
            ]
    for number, (function, *rest) in enumerate(arguments):
        graph[prefix, number] = Task((prefix, number), function, work, form, *rest)
    return [(prefix, number) for number in range(len(arguments))], dim


def cut(stage: Stage, source: Source) -> Sequence[Sequence[int]]:
    """Cut units into chunks of equal cost, or of equal length if there are no costs."""
    length = source.length or 0
    count, costs = min(length, chunk_count()), source.costs(stage, range(length))
    if not count:
        return []
    if costs:
        return balance(costs, count)
    return [range(*ends) for ends in pairwise(length * n // count for n in range(count + 1))]


class _Form(NamedTuple):
    """What a chunk's task needs to know of its stage."""

    name: str
    unit: str
    releases_gil: bool
    folds: bool


class _Driver(Surroundings):
    """What a stage's tasks need of the driver, as it was when the graph was built."""

    safeguards: Safeguards
    variables: Box

    @classmethod
    def of(cls, stage: Stage) -> "_Driver":
        driver = cls(*Surroundings.capture())
        driver.safeguards = Safeguards.of(stage.recipe, stage.releases_gil)
        given = [
            x for x in (*stage.inputs, *stage.shared.values()) if not isinstance(x, Node | Once)
        ]
        used = [stage.recipe, given] if driver.safeguards.follows_driver else []
        driver.variables = Box(Collector().collect(used))
        return driver


def _linked(stage: Stage) -> dict[str, Any]:
    made = {name: value for name, value in stage.shared.items() if isinstance(value, Node | Once)}
    if not Safeguards.of(stage.recipe, stage.releases_gil).copies:
        return stage.shared
    whole = made | linked({name: x for name, x in stage.shared.items() if name not in made})
    return {name: whole[name] for name in stage.shared if name in whole}


def _bare(stage: Stage) -> Box:
    """Return a stage without its data or its random id, so that a checkpoint knows its tasks."""
    bare = dataclasses.replace(stage, inputs=(None,) * len(stage.inputs), shared={}, cost=None)
    object.__setattr__(bare, "id", "")
    if not bare.declared:
        object.__delattr__(bare, "declared")
    return Box(bare)


def _argument(value: Any) -> Any:
    if isinstance(value, Once):
        listed = Stream([value]).listed()
        value = listed.items(range(listed.length))
    return TaskRef(result_key(value)) if isinstance(value, Node) else Box(value)


def _listed(source: Source) -> Source:
    return source.listed() if isinstance(source, Stream) else source


def _make_work(recipe: Box, shared: dict[str, Any], driver: _Driver) -> Work:
    boxes = {
        name: value if isinstance(value, Box) else Box(value) for name, value in shared.items()
    }
    safeguards = driver.safeguards._replace(records=hooks.current() is not None)
    return Work(recipe, boxes, driver.variables, Surroundings(*driver), safeguards)


def _make_source(stage: Box, inputs: list[Any]) -> Source:
    values = [value.value() if isinstance(value, Box) else value for value in inputs]
    return _listed(source_of(stage.value(), values))


def _run_share(work: Work, form: _Form, source: Source, number: int, count: int) -> Box:
    length = source.length or 0
    positions = range(length * number // count, length * (number + 1) // count)
    return _run(work, form, positions, Box(source.items(positions))) if positions else Box([])


def _run_block(work: Work, form: _Form, position: int, block: Any) -> Box:
    return _run(work, form, [position], Box([block]))


def _run(work: Work, form: _Form, positions: Sequence[int], items: Box) -> Box:
    """Run a chunk where this task's scheduler runs users' code, and raise if a unit fails."""
    site, isolate = site_of_task()
    order = Order(positions, fold=form.folds, pack=running_worker() is not None)
    if isolate and (site.seating.needs_children or not form.releases_gil):
        outcome = run_chunk(work, order, items.packed(), site, True)
    else:
        outcome = run_chunk(work, order, items.value(), site, False)
    if outcome.interrupted:
        raise KeyboardInterrupt
    if recorder := hooks.current():  # The job is a part of a graph that has a checkpoint.
        for accesses in filter(None, (part.accesses for part in outcome.parts)):
            for states in (accesses.stage, *accesses.units.values()):
                recorder.include(states)
    failed = next((part for part in outcome.parts if part.fault), None)
    if fault := failed.fault if failed else outcome.fault:
        if not failed and not outcome.in_setup:
            raise fault.error
        offset = failed.offsets.start if failed else 0
        failure = failure_of(positions[offset], items.value()[offset], fault)
        raise item_error(f"{form.unit.capitalize()} {failure.index} of {form.name!r}", [failure])
    if sum(len(part.offsets) for part in outcome.parts) < len(positions):
        move_if_job_is_ending()
        raise RuntimeError(f"A chunk of {form.name!r} was cancelled.")
    return Box([(positions[p.offsets.start : p.offsets.stop], p) for p in outcome.parts])


def pieces_in(chunk: Box) -> list[Piece]:
    return [Piece(where, opened(part.values), 0, part.folded) for where, part in chunk.value()]


def _combine(stage: Box, dim: Any, chunks: list[Box]) -> Any:
    combiner = Combiner(stage.value(), dim)
    for chunk in chunks:
        for piece in pieces_in(chunk):
            combiner.add(piece)
    return combiner.result()


def _then(fn: Box, *values: Any) -> Any:
    with nesting.running_items(), single_threaded():
        # Dask may give the same results to other tasks.
        value = fn.value()(*(map(copy_of, values) if is_users_function(fn.value()) else values))
        return value.compute() if isinstance(value, Described) else value  # type: ignore[attr-defined]
