"""Dask arrays, Dask frames and chunked xarray objects as units, one for each of their blocks."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import dask
from dask.base import collections_to_expr, tokenize
from dask.core import flatten
from dask.delayed import Delayed
from dask.task_spec import Task, TaskRef
from dask.typing import Key

from shoal._errors import InputError
from shoal._imported import is_a
from shoal.pipeline.plan.from_dask import Graph, as_tasks, dict_task, needed_for
from shoal.pipeline.plan.nodes import Map
from shoal.pipeline.plan.units import Units, batch_dimension, check_cost_count

_SEVERAL = -1


def has_blocks(data: Any) -> bool:
    """Tell the Dask collections that `map_batches` takes without gathering them."""
    return (
        is_a(data, "dask.array", "Array")
        or is_a(data, "dask.dataframe", "DataFrame", "Series", "Index")
        or is_a(data, "xarray", "DataArray", "Dataset")
    )


class Blocks(Units):
    """Each unit is the result of a key in the collection's own graph."""

    length: int

    def __init__(self, data: Any, dim: Any) -> None:
        self.dim = batch_dimension(data, dim)
        #: Rows in each block, where the collection knows.
        self.row_counts: tuple[Any, ...] | None = None
        # Blocks are submitted one by one, which Dask's peer-to-peer exchanges do not allow.
        with dask.config.set(
            {"dataframe.shuffle.method": "tasks", "array.rechunk.method": "tasks"}
        ):
            if self.dim is not None:
                self.graph, self.keys = self._of_xarray(data.unify_chunks())
            elif is_a(data, "dask.array", "Array"):
                if not data.ndim:
                    raise InputError("map_batches needs rows, but this Dask array has no axes.")
                self.graph, (self.keys,) = _graph_of([_whole_rows(data, 0)])
                self.row_counts = data.chunks[0]
            else:
                self.graph, (self.keys,) = _graph_of([data])
        self.length = len(self.keys)
        self._data = data  # Keeps a persisted collection's futures alive.

    def item(self, position: int) -> Delayed:
        return Delayed(self.keys[position], self.graph)

    def costs(self, stage: Map, positions: Sequence[int]) -> list[float] | None:
        if callable(stage.cost):
            raise InputError("A Dask collection's blocks are not at hand: give cost as a sequence.")
        if stage.cost is None:
            return None
        if self.row_counts and len(stage.cost) == sum(self.row_counts):
            bounds = list(pairwise(accumulate(self.row_counts, initial=0)))
            return [sum(stage.cost[slice(*bounds[position])]) for position in positions]
        check_cost_count(stage.cost, self.length)
        return [stage.cost[position] for position in positions]

    def own_tasks(self, position: int) -> Graph:
        """Return the tasks that only this block needs."""
        return {key: self.graph[key] for key in self._split[0][position]}

    def common_inputs(self, position: int) -> set[Key]:
        """Return the keys that this block reads and others need too, such as a mean."""
        return self._split[1][position]

    def readers(self, positions: Iterable[int]) -> Counter[Key]:
        """Count, for each common input, the blocks that read it."""
        return Counter(key for position in positions for key in self.common_inputs(position))

    @cached_property
    def _split(self) -> tuple[list[list[Key]], list[set[Key]]]:
        owners: dict[Key, int] = {}
        for position, key in enumerate(self.keys):
            owners[key] = _SEVERAL if key in owners else position
        order = needed_for(self.graph, self.keys)
        for key in reversed(order):
            for dependency in self.graph[key].dependencies:
                if owners.setdefault(dependency, owners[key]) != owners[key]:
                    owners[dependency] = _SEVERAL
        own: list[list[Key]] = [[] for _ in self.keys]
        reads = [{key} for key in self.keys]
        for key in order:
            if owners[key] != _SEVERAL:
                own[owners[key]].append(key)
                reads[owners[key]] |= self.graph[key].dependencies
        return own, [
            {k for k in keys if k in self.graph and owners[k] == _SEVERAL} for keys in reads
        ]

    def _of_xarray(self, data: Any) -> tuple[Graph, list[Key]]:
        import xarray as xr

        is_array = isinstance(data, xr.DataArray)
        name, dataset = (data.name, data.to_dataset(name=_VALUES)) if is_array else (None, data)
        lazy = {n: v for n, v in dataset.variables.items() if v.chunks is not None}
        axes = [v.dims.index(self.dim) if self.dim in v.dims else None for v in lazy.values()]
        arrays = [_whole_rows(v.data, axis) for v, axis in zip(lazy.values(), axes, strict=True)]
        graph, keys_by_variable = _graph_of(arrays)
        self.row_counts = data.chunksizes.get(self.dim, (data.sizes[self.dim],))
        eager = dataset.drop_vars(list(lazy))
        layout = {n: (v.dims, v.attrs, n in dataset.coords) for n, v in lazy.items()}
        form = (layout, list(dataset.data_vars), is_array, name)
        prefix, keys = f"xarray_block-{tokenize(data, self.dim)}", []
        for number, (start, stop) in enumerate(pairwise(accumulate(self.row_counts, initial=0))):
            rest = eager.isel({self.dim: slice(start, stop)}, missing_dims="ignore")
            blocks = {
                variable: TaskRef(own[0 if axis is None else number])
                for variable, own, axis in zip(lazy, keys_by_variable, axes, strict=True)
            }
            keys.append((prefix, number))
            graph[keys[-1]] = Task(keys[-1], _assemble, rest, form, dict_task(blocks))
        return graph, list(keys)


_VALUES = "__values__"


def _assemble(rest: Any, form: tuple[Any, ...], blocks: dict[Any, Any]) -> Any:
    layout, order, is_array, name = form
    dataset = rest.copy()
    for variable, (dims, attrs, is_coordinate) in layout.items():
        (dataset.coords if is_coordinate else dataset)[variable] = (dims, blocks[variable], attrs)
    if is_array:
        array = dataset[_VALUES]
        array.name = name
        return array
    return dataset[[*order, *dataset.coords]]


def _whole_rows(array: Any, axis: int | None) -> Any:
    """Join an array's blocks across every axis but one."""
    others = {n: -1 for n in range(array.ndim) if n != axis and array.numblocks[n] > 1}
    return array.rechunk(others) if others else array


def _graph_of(collections: list[Any]) -> tuple[Graph, list[list[Key]]]:
    expression = collections_to_expr(collections).optimize()
    keys = [list(flatten([own])) for own in expression.__dask_keys__()]
    return as_tasks(expression.__dask_graph__()), keys
