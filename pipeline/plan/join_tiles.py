"""Putting tiles' results together, and the checks that they fit, which a Zarr store makes too."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any, TypeVar

import numpy as np

from shoal._imported import is_a
from shoal.pipeline import exact
from shoal.pipeline.plan.tiles import Grid, Index, dimension_name

T = TypeVar("T")
NameOf = Callable[[Index], str]

#: A DataArray's own variable, while it is in a Dataset.
VALUES = "__values__"


def lengths_along(
    dims: Sequence[Any], shapes: Mapping[Index, Sequence[int]], name_of: NameOf
) -> list[dict[int, int]]:
    """Return, for each dimension, the length that all the tiles with one number along it have."""
    lengths = []
    for axis, dim in enumerate(dims):
        own = {index: shape[axis] for index, shape in shapes.items()}
        found = in_common(own, [axis], int.__eq__, f"length along {dimension_name(dim)}", name_of)
        lengths.append({number: length for (number,), length in sorted(found.items())})
    return lengths


def in_common(
    values: Mapping[Index, T],
    axes: Sequence[int],
    are_equal: Callable[[T, T], bool],
    what: str,
    name_of: NameOf,
) -> dict[Index, T]:
    """Return one value for each place along `axes`, which all the tiles there must agree on."""
    firsts: dict[Index, Index] = {}
    for index, value in values.items():
        first = firsts.setdefault(tuple(index[axis] for axis in axes), index)
        if first != index and not are_equal(values[first], value):
            raise ValueError(f"{name_of(first)} and {name_of(index)} must have the same {what}")
    return {place: values[index] for place, index in firsts.items()}


def check_axes(ndim: int, dims: Sequence[Any], name: str) -> None:
    """Refuse a plain array in which the dimensions that were cut cannot be found."""
    if not all(isinstance(dim, int) for dim in dims):
        raise ValueError(f"{name} gave an array, with no names for its axes. Return a DataArray")
    if max(dims) >= ndim:
        raise ValueError(f"{name} gave an array with no axis {max(dims)}. Use keepdims=True")


def join_tiles(tiles: Mapping[Index, Any], grid: Grid) -> Any:
    """Join arrays or xarray objects. NaN stands for a tile that is left out."""
    first = next(iter(tiles.values()))
    if is_a(first, "numpy", "ndarray"):
        return _join_arrays(tiles, grid)
    if is_a(first, "xarray", "Dataset"):
        return _join_datasets(tiles, grid)
    whole = _join_datasets({i: x.to_dataset(name=VALUES) for i, x in tiles.items()}, grid)[VALUES]
    whole.name = first.name if all(x.name == first.name for x in tiles.values()) else None
    return whole


def _join_arrays(tiles: Mapping[Index, Any], grid: Grid) -> Any:
    for index, tile in tiles.items():
        check_axes(tile.ndim, grid.dims, grid.name(index))
    shapes = {index: [tile.shape[axis] for axis in grid.dims] for index, tile in tiles.items()}
    lengths, first = lengths_along(grid.dims, shapes, grid.name), next(iter(tiles.values()))

    def gap(index: Index) -> Any:
        own = {dim: lengths[axis][index[axis]] for axis, dim in enumerate(grid.dims)}
        return missing_values(first.dtype, [own.get(n, x) for n, x in enumerate(first.shape)])

    def join(parts: list[Any], number: int) -> Any:
        axis = grid.dims[number]
        return exact.concatenate([part.swapaxes(0, axis) for part in parts]).swapaxes(0, axis)

    whole = _joined(tiles, grid, lengths, gap, join)
    return whole if whole.flags.c_contiguous else whole.copy("C")


def _join_datasets(tiles: Mapping[Index, Any], grid: Grid) -> Any:
    import xarray as xr

    from shoal.pipeline.exact import labelled

    dims = named_dimensions(grid.dims, list(next(iter(tiles.values())).dims))
    tiles = {i: x.expand_dims([dim for dim in dims if dim not in x.dims]) for i, x in tiles.items()}
    shapes = {index: [tile.sizes[dim] for dim in dims] for index, tile in tiles.items()}
    lengths, first = lengths_along(dims, shapes, grid.name), next(iter(tiles.values()))
    held = {name: _held_of(name, tiles, dims, grid) for name in first.variables}

    def gap(index: Index) -> Any:
        sizes = {**first.sizes, **{dim: lengths[n][index[n]] for n, dim in enumerate(dims)}}
        variables = {}
        for name, model in first.variables.items():
            place = tuple(n for n, dim in zip(index, dims, strict=True) if dim in model.dims)
            if (variable := held[name].get(place)) is None:
                values = missing_values(model.dtype, [sizes[dim] for dim in model.dims])
                variable = xr.Variable(model.dims, values)
            variables[name] = variable
        return xr.Dataset(variables).set_coords(list(first.coords))

    whole = _joined(tiles, grid, lengths, gap, lambda x, axis: labelled.concat(x, dims[axis]))
    # Row by row, an attribute that one row has dropped would come back with the next.
    whole.attrs = labelled.common_attributes([tile.attrs for tile in tiles.values()])
    for name, variable in whole.variables.items():
        own = [tile.variables[name].attrs for tile in tiles.values() if name in tile.variables]
        variable.attrs = labelled.common_attributes(own)
    return whole


def named_dimensions(dims: Sequence[Any], own: Sequence[Any]) -> list[Any]:
    """Find the axes that were cut among a result's dimensions, if they are given by number."""
    if lacking := [dim for dim in dims if isinstance(dim, int) and dim >= len(own)]:
        raise ValueError(f"they have no axis {lacking[0]}")
    return [own[dim] if isinstance(dim, int) else dim for dim in dims]


def _held_of(
    name: Any, tiles: Mapping[Index, Any], dims: list[Any], grid: Grid
) -> dict[Index, Any]:
    """Return a variable's value at each place along those of `dims` that it has."""
    first = next(iter(tiles.values()))
    axes = [axis for axis, dim in enumerate(dims) if dim in first.variables[name].dims]
    values = {index: x.variables[name] for index, x in tiles.items() if name in x.variables}
    # Labels along other dimensions are padded, and a coordinate gains the dimensions that it needs.
    is_free = name in first.coords and name not in dims
    what = f"values of {name!r}, which lacks a dimension that is cut"
    return in_common(values, axes, lambda a, b: is_free or a.equals(b), what, grid.name)


def _joined(
    tiles: Mapping[Index, Any],
    grid: Grid,
    lengths: list[dict[int, int]],
    gap: Callable[[Index], Any],
    join: Callable[[list[Any], int], Any],
) -> Any:
    """Join along the last dimension first. Each part is known by the first tile in it."""
    parts = [(index, tiles[index] if index in tiles else gap(index)) for index in product(*lengths)]
    for axis in reversed(range(len(lengths))):
        count = len(lengths[axis])
        rows, parts = [parts[n : n + count] for n in range(0, len(parts), count)], []
        for row in rows:
            try:
                parts.append((row[0][0], join([part for _, part in row], axis)))
            except exact.NoCommonType as error:
                names = [grid.name(index) for index, _ in row]
                raise ValueError(f"{error.naming(names.__getitem__)}. Give them one type") from None
    return parts[0][1]


def missing_values(dtype: Any, shape: Sequence[int]) -> np.ndarray:
    """Return NaN, or NaT, in the type that xarray pads values of `dtype` with."""
    if not isinstance(dtype, np.dtype) or dtype.kind not in "iufcMm":
        return np.full(shape, np.nan, object)
    if dtype.kind in "Mm":
        return np.full(shape, "NaT", dtype)
    return np.full(shape, np.nan, np.result_type(dtype, "f4") if dtype.kind in "iu" else dtype)
