"""Joining xarray objects, with their values and coordinates."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import xarray as xr

from shoal.pipeline.exact.dtypes import NoCommonType, cast, common_dtype, holds


def concat(parts: Sequence[Any], dim: Hashable, *, objects: bool = False) -> Any:
    """Join along a dimension, which may be new. NaN pads the labels that a part lacks."""
    filled = {n: part for n, part in enumerate(parts) if part.sizes.get(dim, 1)} or {0: parts[0]}
    for name in dict.fromkeys(name for part in filled.values() for name in _variables(part)):
        filled = _unified(filled, name, objects)
    alike = aligned(list(filled.values()), exclude=[dim], objects=objects)
    for name in dict.fromkeys(name for part in alike for name in _variables(part)):
        if not all(name in _variables(part) for part in alike):
            alike = [_fit_for_gaps(part, name, objects) for part in alike]
    which: Any = "minimal" if dim in alike[0].dims and isinstance(alike[0], xr.Dataset) else "all"
    return xr.concat(
        alike,
        dim,
        which,
        coords="different",
        compat="equals",
        join="outer",
        combine_attrs="drop_conflicts",
    )


def common_attributes(each: Sequence[Mapping[Any, Any]]) -> dict[Any, Any]:
    """Return all the attributes, but for those that have several values."""
    parts = [xr.Dataset(attrs=attrs) for attrs in each if attrs]
    return dict(xr.merge(parts, combine_attrs="drop_conflicts").attrs) if parts else {}


def aligned(
    parts: Sequence[Any], *, exclude: Sequence[Hashable] = (), objects: bool = False
) -> list[Any]:
    """Give each part the labels of all."""
    numbered = dict(enumerate(parts))
    for dim in {dim for part in parts for dim in part.xindexes} - set(exclude):
        numbered = _unified(numbered, dim, objects)
    parts = list(numbered.values())
    padded = xr.align(*parts, join="outer", exclude=exclude, copy=False)
    for n, (before, after) in enumerate(zip(parts, padded, strict=True)):
        for name, variable in _variables(after).items():
            if variable.dtype != _variables(before)[name].dtype and name not in after.xindexes:
                parts[n] = _fit_for_gaps(parts[n], name, objects)
    return list(xr.align(*parts, join="outer", exclude=exclude, copy=False))


def _variables(part: Any) -> Mapping[Hashable, xr.Variable]:
    """Return the coordinates and the data. A DataArray's own is under None."""
    if isinstance(part, xr.Dataset):
        return part.variables
    return {None: part.variable, **part.coords.variables}


def _unified(parts: dict[int, Any], name: Hashable, objects: bool) -> dict[int, Any]:
    """Give one variable the same type in each part that has it."""
    found = {n: _variables(part)[name] for n, part in parts.items() if name in _variables(part)}
    types = {variable.dtype for variable in found.values()}
    # xarray itself makes objects of text and whatever it meets.
    if len(types) == 1 or not all(isinstance(x, np.dtype) and x.kind not in "US" for x in types):
        return parts
    with suppress(NoCommonType):
        dtype = common_dtype([variable.values for variable in found.values()], objects=objects)
        # xarray holds no times as objects.
        if dtype.kind != "O" or not any(own.kind in "Mm" for own in types):
            return {n: _cast(x, name, dtype) if n in found else x for n, x in parts.items()}
    subject = "" if name is None else repr(name)
    raise NoCommonType({n: variable.dtype for n, variable in found.items()}, subject)


def _fit_for_gaps(part: Any, name: Hashable, objects: bool) -> Any:
    """Keep integers from the floats that NaN would make of them, if those would round them."""
    variable = _variables(part).get(name)
    if variable is None or variable.dtype.kind not in "iu":
        return part
    if holds(np.dtype(float), np.asarray(variable.values)):
        return part
    if objects:
        return _cast(part, name, np.dtype(object))
    of = "" if name is None else f" of {name!r}"
    raise ValueError(
        f"some lack labels or variables that others have, and NaN in those gaps would round the "
        f"integers{of}. Fill the gaps yourself, as with reindex"
    )


def _cast(part: Any, name: Hashable, dtype: np.dtype) -> Any:
    old = _variables(part)[name]
    if old.dtype == dtype:
        return part
    new = xr.Variable(old.dims, cast(np.asarray(old.values), dtype), old.attrs)
    if name is None:
        return part.copy(deep=False, data=new.data)
    return part.assign_coords({name: new}) if name in part.coords else part.assign({name: new})
