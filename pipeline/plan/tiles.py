"""Tiles: the units of an array or an xarray object that is cut along several dimensions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

from shoal._errors import InputError, whole_number
from shoal._imported import is_a
from shoal.pipeline.errors import describe
from shoal.pipeline.plan.nodes import Batching
from shoal.pipeline.plan.units import Units, off_the_file

_TILES = 64
_MOST_CELLS = 1 << 17

#: A tile's number along each of a grid's dimensions.
Index = tuple[int, ...]


class Region(dict[Any, slice]):
    """A tile's slice of each dimension, as `isel` takes them."""

    def __repr__(self) -> str:
        bounds = (f"{dimension_name(dim)} {x.start}:{x.stop}" for dim, x in self.items())
        return f"the tile at {', '.join(bounds)}"


def dimension_name(dim: Any) -> str:
    return f"axis {dim}" if isinstance(dim, int) else str(dim)


@dataclass(frozen=True)
class Grid:
    """Where the tiles lie. Their positions count along the last dimension first."""

    #: Names, or for an array the numbers of axes.
    dims: tuple[Any, ...]
    #: For each dimension, the length of each tile along it.
    sizes: tuple[tuple[int, ...], ...]

    @property
    def length(self) -> int:
        return math.prod(map(len, self.sizes))

    def index(self, position: int) -> Index:
        numbers = []
        for sizes in reversed(self.sizes):
            position, number = divmod(position, len(sizes))
            numbers.append(number)
        return tuple(reversed(numbers))

    def region(self, index: Index) -> Region:
        places = zip(self.dims, self._starts, index, strict=True)
        return Region({dim: slice(*starts[n : n + 2]) for dim, starts, n in places})

    def name(self, index: Index) -> str:
        return repr(self.region(index))

    @cached_property
    def _starts(self) -> list[list[int]]:
        return [list(accumulate(sizes, initial=0)) for sizes in self.sizes]


def checked_batching(batch_size: Any, dim: Any) -> Batching:
    """Check the arguments of `map_batches`. For tiles, the result's `dim` is a tuple."""
    if isinstance(batch_size, Mapping) and dim is None:
        dim = list(batch_size)
    if isinstance(dim, list | tuple):
        dim = tuple(dim)
        if not dim:
            raise InputError("dim must have at least one dimension to cut.")
    elif isinstance(dim, int) or isinstance(batch_size, Mapping):
        dim = (dim,)
    if not isinstance(batch_size, Mapping):
        size = None if batch_size is None else whole_number("batch_size", batch_size, 1)
        return Batching(size, dim)
    if others := [name for name in batch_size if name not in dim]:
        raise InputError(f"batch_size names {others[0]!r}, which is not in dim, {list(dim)}.")
    sizes = {name: whole_number(f"batch_size[{name!r}]", x, 1) for name, x in batch_size.items()}
    return Batching(sizes, dim)


def tiled_dimensions(data: Any, dims: tuple[Any, ...]) -> tuple[Any, ...]:
    """Check the dimensions against the data, and count negative axes from the end."""
    if is_a(data, "xarray", "DataArray", "Dataset"):
        known, what = list(data.sizes), "name the dimensions"
    elif is_a(data, "numpy", "ndarray") or is_a(data, "dask.array", "Array"):
        known, what = list(range(data.ndim)), "have the numbers of the axes"
        dims = tuple(x + data.ndim if x in range(-data.ndim, 0) else x for x in dims)
    else:
        raise InputError(f"Only arrays and xarray objects have tiles, and not {describe(data)}.")
    if unknown := [dim for dim in dims if dim not in known]:
        raise InputError(f"dim must {what} to cut, from among {known}, not {unknown[0]!r}.")
    if len(set(dims)) < len(dims):
        raise InputError(f"dim has a dimension twice: {list(dims)}.")
    return tuple(known[known.index(dim)] for dim in dims)


class Tiles(Units):
    """Tiles of data in memory. Their bounds depend on its shape and `batch_size` alone."""

    length: int
    dim: Grid

    def __init__(self, data: Any, batching: Batching) -> None:
        self._data, dims = data, tiled_dimensions(data, batching.dim)
        lengths = getattr(data, "sizes", None) or data.shape
        wholes, size = [int(lengths[dim]) for dim in dims], batching.size
        given = [size.get(dim) if isinstance(size, dict) else size for dim in batching.dim]
        self.dim = Grid(dims, tuple(map(_cut, wholes, _tile_shape(wholes, given))))
        self.length = self.dim.length

    def items(self, positions: Sequence[int]) -> Any:
        regions = map(self.source_of, positions)
        if hasattr(self._data, "isel"):
            return [self._data.isel(region) for region in regions]
        axes, whole = range(self._data.ndim), slice(None)
        return [off_the_file(self._data[tuple(x.get(n, whole) for n in axes)]) for x in regions]

    def source_of(self, position: int) -> Region:
        return self.dim.region(self.dim.index(position))

    label = source_of


def _tile_shape(wholes: list[int], given: list[int | None]) -> list[int]:
    """Halve the longest side that was not given until there are enough tiles, and small ones.

    The sides are powers of two, so that a few more rows leave a checkpoint's tiles as they were.
    """
    shape = [side or 1 << max(n - 1, 0).bit_length() for n, side in zip(wholes, given, strict=True)]
    while free := [axis for axis, side in enumerate(shape) if side > 1 and not given[axis]]:
        count = math.prod(-(-whole // side) for whole, side in zip(wholes, shape, strict=True))
        if count > _TILES // 2 and math.prod(shape) <= _MOST_CELLS:
            break
        shape[max(free, key=shape.__getitem__)] //= 2
    return shape


def _cut(whole: int, side: int) -> tuple[int, ...]:
    """No rows still make one tile, so that the result has the function's type and shape."""
    return tuple(min(side, whole - start) for start in range(0, whole, side)) or (0,)
