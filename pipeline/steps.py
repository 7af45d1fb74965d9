"""Checking a step's arguments, and making its node."""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypedDict, cast

from dask.base import is_dask_collection
from dask.delayed import Delayed

from shoal._errors import InputError, whole_number
from shoal.cluster.resources import Demand
from shoal.pipeline.checkpoint.reads.declared import checked_inputs
from shoal.pipeline.errors import describe
from shoal.pipeline.plan.balance import checked_costs
from shoal.pipeline.plan.dask_blocks import has_blocks
from shoal.pipeline.plan.nodes import Batching, DaskCollections, JobBase, Map, Then, name_of
from shoal.pipeline.plan.split import units_of
from shoal.pipeline.plan.tiles import Tiles, tiled_dimensions
from shoal.pipeline.plan.units import Items, RowBatches, batch_dimension
from shoal.pipeline.worker.functions import StageFunctions, Step
from shoal.pipeline.worker.verbs import Verb

Cost = Callable[..., float] | Iterable[float] | None


class StepOptions(TypedDict, total=False):
    """The keywords of `shoal.map`, which every step takes."""

    shared: Mapping[str, Any] | None
    setup: Callable[[], Mapping[str, Any] | None] | None
    cost: Cost
    seed: int | None
    key: Callable[..., Any] | None
    name: str | None
    releases_gil: bool | None
    inputs: Any
    resources: Mapping[str, Any] | None
    max_concurrent: int | None


def step_options(arguments: Mapping[str, Any]) -> StepOptions:
    """Pick a step's keywords from among a call's arguments."""
    return cast(StepOptions, {name: arguments[name] for name in StepOptions.__annotations__})


def step_node(
    fn: Any, items: list[Any], options: StepOptions, verb: Verb = "map", **fields: Any
) -> Map:
    """Put nodes in place of the jobs and collections among the arguments. `fields` are `Map`'s."""
    if unknown := options.keys() - StepOptions.__annotations__.keys():
        known = ", ".join(StepOptions.__annotations__)
        raise InputError(f"{min(unknown)} is not one of a step's keywords: {known}.")
    step, shared = _checked_step(fn, verb, options)
    name, cost = str(options.get("name") or name_of(fn)), options.get("cost")
    batching: Batching | None = fields.get("batching")
    by_blocks = batching is not None and has_blocks(items[0])
    # Together, so that Dask collections with common ancestors compute them once.
    values = as_nodes([*([] if by_blocks else items), *shared.values()], name)
    taken = {field: fields.pop(field) for field in StageFunctions._fields if field in fields}
    node = Map(
        name=name,
        functions=StageFunctions((step,), len(items) > 1, **taken),
        inputs=tuple(items if by_blocks else values[: len(items)]),
        shared=dict(zip(shared, values[len(values) - len(shared) :], strict=True)),
        cost=cost if cost is None or callable(cost) else checked_costs(cost),
        releases_gil=bool(options.get("releases_gil")),
        declared=checked_inputs(options.get("inputs")),
        demand=Demand.checked(options.get("resources"), options.get("max_concurrent")),
        **fields,
    )
    if batching and by_blocks and is_lazy(items[0]):
        (tiled_dimensions if batching.is_tiled else batch_dimension)(items[0], batching.dim)
    elif not node.producers:
        source = units_of(node, node.inputs)
        if isinstance(node.cost, list) and isinstance(source, Items | RowBatches | Tiles):
            source.costs(node, [])  # Checks that there are as many as there should be.
    return node


def _checked_step(fn: Any, verb: Verb, options: StepOptions) -> tuple[Step, Mapping[str, Any]]:
    setup, seed, key = options.get("setup"), options.get("seed"), options.get("key")
    check_callable("key" if verb == "key" else "fn", fn)
    for role, function in (("setup", setup), ("key", key)):
        if function is not None:
            check_callable(role, function)
    seed = None if seed is None else whole_number("seed", seed)
    shared = {} if (given := options.get("shared")) is None else given
    if not isinstance(shared, Mapping) or not all(isinstance(label, str) for label in shared):
        raise InputError(f"shared must be a dict of keyword arguments, not {describe(shared)}.")
    if seed is not None and "rng" in shared:
        raise InputError("With a seed, the function gets its own `rng`. Take it out of shared.")
    return Step(fn, setup, seed, key, tuple(zip(shared, shared, strict=True)), verb=verb), shared


def check_callable(role: str, function: Any) -> None:
    if not callable(function):
        raise InputError(f"{role} must be a function, not {describe(function)}.")


def is_lazy(value: Any) -> bool:
    if isinstance(value, JobBase | Delayed):
        return True
    return hasattr(type(value), "__dask_graph__") and is_dask_collection(value)


def as_nodes(values: list[Any], name: str) -> list[Any]:
    """Put a node in place of each job or Dask collection among `values`."""
    places = [n for n, x in enumerate(values) if is_lazy(x) and not isinstance(x, JobBase)]
    collections = DaskCollections(name=name, collections=tuple(values[n] for n in places))
    nodes = [value._node if isinstance(value, JobBase) else value for value in values]
    for number, place in enumerate(places):
        nodes[place] = Then(name=name, fn=operator.itemgetter(number), inputs=(collections,))
    return nodes
