"""Dask's collections and chunked xarray objects as units, one for each of their blocks."""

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
from shoal.pipeline.plan import zarr_sources
from shoal.pipeline.plan.from_dask import Graph, as_tasks, dict_task, materialize, needed_for
from shoal.pipeline.plan.nodes import Map
from shoal.pipeline.plan.tiles import Grid, tiled_dimensions
from shoal.pipeline.plan.units import Units, batch_dimension, check_cost_count
from shoal.pipeline.worker.unread_block import UnreadBlock

_SEVERAL = -1


class Delayeds:
    """A list of `Delayed` objects, as a collection that has a block for each."""

    def __init__(self, members: Sequence[Delayed]) -> None:
        self.graph, self.keys, _, annotations = materialize(members)
        #: Whether they ask things of Dask's scheduler, which only a whole graph passes on.
        self.are_annotated = bool(annotations)

    @classmethod
    def of(cls, data: Any) -> "Delayeds | None":
        is_listed = isinstance(data, list | tuple) and data
        return cls(data) if is_listed and all(isinstance(x, Delayed) for x in data) else None


def has_blocks(data: Any) -> bool:
    """Tell the Dask collections that `map_batches` takes without gathering them."""
    return (
        isinstance(data, Delayeds)
        or is_a(data, "dask.array", "Array")
        or is_a(data, "dask.bag", "Bag")
        or is_a(data, "dask.dataframe", "DataFrame", "Series", "Index")
        or is_a(data, "xarray", "DataArray", "Dataset")
    )


class Blocks(Units):
    """Each unit is the result of a key in the collection's own graph."""

    length: int

    def __init__(self, data: Any, dim: Any) -> None:
        is_tiled = isinstance(dim, tuple)
        dim = tiled_dimensions(data, dim) if is_tiled else batch_dimension(data, dim)
        self._grid: Grid | None = None
        # Blocks are submitted one by one, which Dask's peer-to-peer exchanges do not allow.
        with dask.config.set(
            {"dataframe.shuffle.method": "tasks", "array.rechunk.method": "tasks"}
        ):
            if is_a(data, "xarray", "DataArray", "Dataset"):
                dims = dim if is_tiled else (dim,)
                self.graph, self.keys = self._of_xarray(data.unify_chunks(), dims)
            elif is_a(data, "dask.array", "Array"):
                self.graph, self.keys = self._of_array(data, dim or (0,))
            elif isinstance(data, Delayeds):
                self.graph, self.keys = data.graph, data.keys
            else:
                self.graph, (self.keys,) = _graph_of([data])
        self.dim = self._grid if is_tiled else dim
        #: Rows in each block, where the collection knows.
        self.row_counts = self._grid.sizes[0] if self._grid and not is_tiled else None
        self.length = len(self.keys)
        self._data = data  # Keeps a persisted collection's futures alive.

    def item(self, position: int) -> Delayed:
        return Delayed(self.keys[position], self.graph)

    def source_of(self, position: int) -> Any:
        return self.dim.region(self.dim.index(position)) if isinstance(self.dim, Grid) else None

    def label(self, position: int) -> Any:
        return self.source_of(position) or self.item(position)

    @cached_property
    def are_read_in_place(self) -> bool:
        """Whether the process that runs the function makes each block, since any process can.

        What several blocks need would be made for each, so that must be a plain read too.
        """
        if isinstance(self._data, Delayeds):  # Their tasks are users' code, which children run.
            is_whole = all(task.dependencies <= self.graph.keys() for task in self.graph.values())
            return is_whole and not any(self._split[1])
        ours = {key for key in self.keys if getattr(self.graph.get(key), "func", 0) is _assemble}
        if not zarr_sources.are_portable(self.graph, self.graph.keys() - ours):
            return False
        whole = {needed for key in ours for needed in self.graph[key].dependencies}
        common = set().union(*self._split[1])
        return all(zarr_sources.is_plain_read(self.graph, key, key in whole) for key in common)

    def unread(self, position: int) -> UnreadBlock:
        key = self.keys[position]
        return UnreadBlock({x: self.graph[x] for x in needed_for(self.graph, [key])}, key)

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

    def _of_array(self, data: Any, dims: tuple[Any, ...]) -> tuple[Graph, list[Key]]:
        if not data.ndim:
            raise InputError("map_batches needs rows, but this Dask array has no axes.")
        self._grid = grid = Grid(dims, tuple(data.chunks[axis] for axis in dims))
        array = _whole_but_for(data, dims)
        graph, (keys,) = _graph_of([array])
        places = (dict(zip(dims, grid.index(n), strict=True)) for n in range(grid.length))
        return graph, [_key_at(keys, array, range(data.ndim), place) for place in places]

    def _of_xarray(self, data: Any, dims: tuple[Any, ...]) -> tuple[Graph, list[Key]]:
        import xarray as xr

        is_array = isinstance(data, xr.DataArray)
        name, dataset = (data.name, data.to_dataset(name=_VALUES)) if is_array else (None, data)
        lazy = {n: v for n, v in dataset.variables.items() if v.chunks is not None}
        arrays = [
            _whole_but_for(v.data, [axis for axis, dim in enumerate(v.dims) if dim in dims])
            for v in lazy.values()
        ]
        graph, keys_by_variable = _graph_of(arrays)
        sizes = (data.chunksizes.get(dim, (data.sizes[dim],)) for dim in dims)
        self._grid = grid = Grid(dims, tuple(sizes))
        eager = dataset.drop_vars(list(lazy))
        # Not in the layout, by which the first format of checkpoints knows a block.
        eager.encoding = {None: dataset.encoding, **{n: v.encoding for n, v in lazy.items()}}
        layout = {n: (v.dims, v.attrs, n in dataset.coords) for n, v in lazy.items()}
        form = (layout, list(dataset.data_vars), is_array, name)
        prefix, keys = f"xarray_block-{tokenize(data, dims)}", []
        for number in range(grid.length):
            index = grid.index(number)
            rest = eager.isel(grid.region(index), missing_dims="ignore")
            place = dict(zip(dims, index, strict=True))
            blocks = {
                variable: TaskRef(_key_at(own, array, lazy[variable].dims, place))
                for variable, own, array in zip(lazy, keys_by_variable, arrays, strict=True)
            }
            keys.append((prefix, number))
            graph[keys[-1]] = Task(keys[-1], _assemble, rest, form, dict_task(blocks))
        return graph, list(keys)


_VALUES = "__values__"


def _assemble(rest: Any, form: tuple[Any, ...], blocks: dict[Any, Any]) -> Any:
    import xarray as xr

    layout, order, is_array, name = form
    made = {n: xr.Variable(x[0], blocks[n], x[1], rest.encoding[n]) for n, x in layout.items()}
    coordinates = rest.coords
    if lazy := {n: made[n] for n, (_, _, is_coordinate) in layout.items() if is_coordinate}:
        coordinates = coordinates.assign(lazy)
    variables = {n: made[n] if n in made else rest.variables[n] for n in order}
    dataset = xr.Dataset(variables, coordinates, rest.attrs)
    dataset.encoding = rest.encoding[None]
    if is_array:
        array = dataset[_VALUES]
        array.name = name
        return array
    return dataset


def _whole_but_for(array: Any, axes: Sequence[int]) -> Any:
    """Join an array's blocks across all other axes."""
    others = {n: -1 for n in range(array.ndim) if n not in axes and array.numblocks[n] > 1}
    return array.rechunk(others) if others else array


def _key_at(keys: list[Key], array: Any, dims: Iterable[Any], place: dict[Any, int]) -> Key:
    number = 0
    for dim, count in zip(dims, array.numblocks, strict=True):
        number = number * count + place.get(dim, 0)
    return keys[number]


def _graph_of(collections: list[Any]) -> tuple[Graph, list[list[Key]]]:
    expression = collections_to_expr(collections).optimize()
    keys = [list(flatten([own])) for own in expression.__dask_keys__()]
    return as_tasks(expression.__dask_graph__()), keys
