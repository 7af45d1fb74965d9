"""Trials' outcomes as an xarray Dataset."""

from numbers import Number
from typing import Any

import numpy as np
import xarray as xr

from shoal._errors import InputError
from shoal.pipeline import exact
from shoal.pipeline.exact.dtypes import holds
from shoal.pipeline.exact.labelled import aligned, concat
from shoal.tasks.sweep.grids import Outcome, Trial
from shoal.tasks.sweep.results import output_column, outputs_of, parameter_column


def as_dataset(
    axes: dict[str, list[Any]], repeats: int, trials: list[Trial], outcomes: list[Outcome]
) -> xr.Dataset:
    coords = {name: parameter_column(values).to_numpy() for name, values in axes.items()}
    coords["repeat"] = np.arange(repeats)
    shape = tuple(map(len, coords.values()))
    given = outputs_of(outcomes)
    labels = _other_coordinates(given, {*coords, "seed", "seconds", "error"})
    outputs = {name: _stacked(name, values) for name, values in (given | labels).items()}
    ours = {
        "seed": np.array([x.seed for x in outcomes], np.int64),
        "seconds": np.array([x.seconds for x in outcomes], np.float64),
        "error": np.array([x.error or "" for x in outcomes], str),
    }
    outputs |= {name: _by_trial(values) for name, values in ours.items() if name not in axes}
    variables = {}
    for name, flat in zip(outputs, aligned(list(outputs.values()), objects=True), strict=True):
        own = flat.dims[1:]
        if clashes := [dim for dim in own if dim in coords]:
            raise InputError(
                f"The output {name!r} has a dimension {clashes[0]!r}, as the sweep does. Rename it."
            )
        variables[name] = xr.DataArray(
            flat.to_numpy().reshape(shape + flat.shape[1:]),
            dims=(*coords, *own),
            coords={dim: flat[dim] for dim in own if dim in flat.coords},
            attrs=flat.attrs,
        )
    return xr.Dataset(variables, coords).set_coords(labels)


def _other_coordinates(outputs: dict[str, list[Any]], taken: set[Any]) -> dict[str, list[Any]]:
    """Return the outputs' coordinates that are no dimension's, as if they were outputs too."""
    arrays = {
        name: {n: x for n, x in enumerate(values) if isinstance(x, xr.DataArray)}
        for name, values in outputs.items()
    }
    dims = {dim for own in arrays.values() for array in own.values() for dim in array.dims}
    taken = taken | dims | set(outputs)
    found: dict[Any, list[Any]] = {}
    for name, own in arrays.items():
        labels = [c for array in own.values() for c in array.coords if c not in array.xindexes]
        for label in dict.fromkeys(labels):
            title = f"{name}_{label}" if label in taken or label in found else label
            having = {n: x[label] for n, x in own.items() if label in x.coords}
            found[title] = [having.get(n) for n in range(len(outputs[name]))]
    return found


def _by_trial(values: np.ndarray) -> Any:
    return xr.DataArray(values, {"_trial": np.arange(len(values))}, "_trial")


def _stacked(name: str, values: list[Any]) -> Any:
    """Stack one output along a first dimension. NaN pads what is short."""
    present = {n: value for n, value in enumerate(values) if value is not None}
    arrays = {n: _labelled(name, value) for n, value in present.items()}
    if not arrays or any(array is None for array in arrays.values()):
        return _by_trial(output_column(values).to_numpy())
    if len({frozenset(array.dims) for array in arrays.values()}) > 1:
        raise InputError(f"The output {name!r} has other dimensions at some points than at others.")
    stacked = concat(list(arrays.values()), "_trial", objects=True)
    return stacked.assign_coords(_trial=list(arrays))


def _labelled(name: str, value: Any) -> Any:
    """Return an array or a list of numbers with coordinates, and None for anything else."""
    is_numbers = isinstance(value, list | tuple) and all(isinstance(x, Number) for x in value)
    if is_numbers or (isinstance(value, np.ndarray) and value.ndim):
        array = exact.array(value, objects=True)
        is_gapped = np.ma.is_masked(array) and array.dtype.kind in "iu"
        if is_gapped and not holds(np.dtype(float), array):
            array = array.astype(object)  # xarray puts NaN where it is masked.
        value = xr.DataArray(array, dims=[f"{name}_{n}" for n in range(array.ndim)])
    if not isinstance(value, xr.DataArray):
        return None
    return value.reset_coords(drop=True).assign_coords(
        {d: np.arange(n) for d, n in value.sizes.items() if d not in value.coords}
    )
