"""From the receipts of tiles to a store's arrays, by the rules by which results are joined."""

import base64
import hashlib
import json
import math
import operator
import struct
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any

import numpy as np

from shoal.pipeline.exact.dtypes import NoCommonType, holds
from shoal.pipeline.plan.join_tiles import NameOf, in_common, lengths_along, missing_values
from shoal.pipeline.plan.tiles import Index, dimension_name
from shoal.pipeline.sinks.zarr.chunks import Array, Piece
from shoal.pipeline.sinks.zarr.codecs import Coding
from shoal.pipeline.sinks.zarr.tiles.manifest import Place
from shoal.pipeline.sinks.zarr.tiles.write import Tile, Variable

_LABEL_CHUNK_BYTES = 8 << 20


class Layout:
    """Raises a `ValueError` that names the tiles, if they do not fit together."""

    def __init__(self, tiles: Mapping[Index, Tile], dims: Sequence[Any], name_of: NameOf) -> None:
        self._dims, self._name_of = dims, name_of
        tiles = {index: _with_dimensions(tile, dims) for index, tile in tiles.items()}
        shapes = {index: [_sizes_of(tile).get(x, 1) for x in dims] for index, tile in tiles.items()}
        self._lengths = lengths_along(dims, shapes, name_of)
        self._starts = [
            dict(zip(own, accumulate(own.values(), initial=0), strict=False))
            for own in self._lengths
        ]
        # A tile with no values has no say.
        tiles = {index: tile for index, tile in tiles.items() if all(shapes[index])} or tiles
        self.kind: str = self._agreed({i: x.kind for i, x in tiles.items()}, "type of result")
        self._sizes = self._whole_sizes({index: _sizes_of(tile) for index, tile in tiles.items()})
        self.pieces: dict[str, list[Piece]] = {}
        self.places: dict[str, Place] = {}
        #: Of all the values.
        self.hash = hashlib.sha256()
        found: dict[str, dict[Index, Variable]] = {}
        for index, tile in tiles.items():
            for name, variable in tile.variables.items():
                found.setdefault(name, {})[index] = variable
        coordinates = {x for x, own in found.items() if any(v.is_coordinate for v in own.values())}
        arrays = [self._array(name, own, name in coordinates) for name, own in found.items()]
        attrs = _common_attributes(tile.attrs for tile in tiles.values())
        self.arrays, self.attrs = _naming_coordinates(arrays, attrs, coordinates)

    def _agreed(self, values: Mapping[Index, Any], what: str) -> Any:
        return in_common(values, [], operator.eq, what, self._name_of)[()]

    def _whole_sizes(self, sizes: Mapping[Index, dict[Any, int]]) -> dict[Any, int]:
        whole = {dim: sum(own.values()) for dim, own in zip(self._dims, self._lengths, strict=True)}
        for dim in dict.fromkeys(dim for own in sizes.values() for dim in own if dim not in whole):
            lengths = {index: own[dim] for index, own in sizes.items() if dim in own}
            whole[dim] = self._agreed(lengths, f"length along {dimension_name(dim)}")
        return whole

    def _array(self, name: str, parts: dict[Index, Variable], is_coordinate: bool) -> Array:
        of = f" of {name!r}" * bool(name)
        dims = self._agreed({index: x.dims for index, x in parts.items()}, f"dimensions{of}")
        if is_coordinate and dims != (name,) and (gained := self._varying(parts, dims)):
            parts, dims = {i: _gaining(x, gained) for i, x in parts.items()}, (*gained, *dims)
        axes = {dim: axis for axis, dim in enumerate(self._dims) if dim in dims}
        what = f"values{of}, which lacks a dimension that is cut"
        chosen = in_common(parts, list(axes.values()), _are_equal, what, self._name_of)
        filled = [sum(map(bool, self._lengths[axis].values())) for axis in axes.values()]
        coding = self._coding(parts, of, has_gaps=len(chosen) < math.prod(filled))
        used, self.pieces[name] = {variable.file for variable in chosen.values()}, []
        for index, own in parts.items():
            start = tuple(self._starts[axes[x]][index[axes[x]]] if x in axes else 0 for x in dims)
            self.places[own.file] = name, start, own.shape
            if own.file in used:
                piece = Piece(own.file, own.size, own.coding, start, own.shape, own.shape)
                self.pieces[name].append(piece)
                self.hash.update(ascii((name, piece[1:], own.checksum)).encode())
        shape = tuple(self._sizes[dim] for dim in dims)
        sides = [
            max(self._lengths[axes[x]].values()) if x in axes else self._sizes[x] for x in dims
        ]
        if dims == (name,):  # Whoever opens the store reads all the labels.
            sides = [min(shape[0], _LABEL_CHUNK_BYTES // max(coding.dtype.itemsize, 1))]
        attrs = _stored_attributes(_common_attributes(x.attrs for x in parts.values()), coding)
        chunks = tuple(max(side, 1) for side in sides)
        return Array(name, shape, chunks, coding, dims if name else None, attrs)

    def _varying(self, parts: dict[Index, Variable], dims: tuple[Any, ...]) -> list[Any]:
        """Return the dimensions that a coordinate must gain, such as an item's own time."""
        gained = []
        for axis, dim in enumerate(self._dims):
            if dim not in dims and max(self._lengths[axis].values()) == 1:
                others = [other for other in range(len(self._dims)) if other != axis]
                try:
                    in_common(parts, others, _are_equal, "values", self._name_of)
                except ValueError:
                    gained.append(dim)
        return gained

    def _coding(self, parts: dict[Index, Variable], of: str, *, has_gaps: bool) -> Coding:
        codings = {variable.coding for variable in parts.values()}
        if len(codings) == 1 and not has_gaps:
            return codings.pop()
        extremes = [variable.extremes for variable in parts.values()]
        if (dtype := _holding(extremes)) is None:
            indices, types = list(parts), dict(enumerate(x.dtype for x in extremes))
            reason = NoCommonType(types, of.removeprefix(" of "))
            raise ValueError(f"{reason.naming(lambda n: self._name_of(indices[n]))}. Give them one")
        if has_gaps:
            padded = missing_values(dtype, ()).dtype
            if padded.hasobject or not all(holds(padded, x) for x in extremes):
                raise ValueError(
                    f"some lack the values{of}, which are {dtype}, and NaN cannot stand among "
                    "those. Give every tile all the variables, with values of your own for gaps"
                )
            dtype = padded
        return Coding(dtype, any(coding.compress for coding in codings))


def _holding(extremes: list[np.ndarray]) -> np.dtype | None:
    types = {values.dtype for values in extremes}
    if any(dtype.hasobject for dtype in types):
        return np.dtype(object) if all(dtype.kind in "OU" for dtype in types) else None
    candidates = [np.dtype("i8"), np.dtype("u8")] * all(dtype.kind in "iu" for dtype in types)
    with suppress(TypeError, OverflowError):
        candidates.insert(0, np.result_type(*types))
    return next((x for x in candidates if all(holds(x, values) for values in extremes)), None)


def _are_equal(one: Variable, other: Variable) -> bool:
    content = operator.attrgetter("shape", "coding", "size", "checksum")
    return bool(content(one) == content(other))


def _sizes_of(tile: Tile) -> dict[Any, int]:
    return {d: n for x in tile.variables.values() for d, n in zip(x.dims, x.shape, strict=True)}


def _with_dimensions(tile: Tile, dims: Sequence[Any]) -> Tile:
    """Do as `expand_dims` does, for the dimensions that a tile has lost."""
    sizes = _sizes_of(tile)
    if not (lacking := [dim for dim in dims if dim not in sizes]):
        return tile
    variables = {
        name: _gaining(x, [name] * (name in lacking) if x.is_coordinate else lacking)
        for name, x in tile.variables.items()
    }
    return tile._replace(variables=variables)


def _gaining(variable: Variable, dims: Sequence[Any]) -> Variable:
    shape = (1,) * len(dims) + variable.shape
    return variable._replace(dims=(*dims, *variable.dims), shape=shape)


def _common_attributes(texts: Iterable[str]) -> dict[str, Any]:
    each = [json.loads(text) for text in dict.fromkeys(texts)]
    if len(each) == 1:
        return each[0]
    from shoal.pipeline.exact.labelled import common_attributes

    return common_attributes(each)


def _stored_attributes(attrs: dict[str, Any], coding: Coding) -> dict[str, Any]:
    attrs = attrs | json.loads(coding.packing or "{}")
    if coding.dtype.kind == "f" and isinstance(fill := attrs.get("_FillValue"), int | float):
        attrs["_FillValue"] = base64.b64encode(
            struct.pack("<d", fill)
        ).decode()  # As xarray has it.
    return attrs


def _naming_coordinates(
    arrays: list[Array], attrs: dict[str, Any], coordinates: set[str]
) -> tuple[list[Array], dict[str, Any]]:
    """List the coordinates that are no index, in the attribute that the CF conventions have."""
    others = {
        x.path: set(x.dims or ()) for x in arrays if x.path in coordinates and x.dims != (x.path,)
    }
    named, unused = [], set(others)
    for array in arrays:
        own = [name for name, dims in others.items() if dims <= set(array.dims or ())]
        if own and array.path not in coordinates:
            array = array._replace(attrs={**array.attrs, "coordinates": " ".join(own)})
            unused -= set(own)
        named.append(array)
    return named, attrs | ({"coordinates": " ".join(sorted(unused))} if unused else {})
