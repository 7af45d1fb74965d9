"""Trials' outcomes as a DataFrame or an xarray Dataset."""

from __future__ import annotations

from collections.abc import Iterable
from numbers import Integral, Number
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from shoal.pipeline import Failure, InputError
from shoal.tasks.sweep.grids import Trial

if TYPE_CHECKING:
    from shoal.tasks.sweep.graph import Outcome


def error_of(value: Any) -> str | None:
    return f"{type(value.error).__name__}: {value.error}" if isinstance(value, Failure) else None


def _objects(values: Iterable[Any]) -> np.ndarray:
    return np.fromiter(values, object)  # `np.array` would look inside tuples and pipelines.


def parameter_column(values: list[Any]) -> pd.Series:
    """Keep values as they were given: to an estimator, 1 is not 1.0, and None is not NaN."""
    column = pd.Series(_objects(values), dtype=object)
    alike = len({type(x.item() if isinstance(x, np.generic) else x) for x in values}) == 1
    return column.infer_objects() if alike else column


def parameter_columns(names: list[str], trials: list[Trial]) -> dict[str, pd.Series]:
    points = [trial.point for trial in trials]
    return {name: parameter_column([p.get(name, np.nan) for p in points]) for name in names}


def _outputs(outcomes: list[Outcome]) -> dict[str, list[Any]]:
    names = dict.fromkeys(name for outcome in outcomes for name in outcome.outputs)
    return {name: [outcome.outputs.get(name) for outcome in outcomes] for name in names}


def _output_column(values: list[Any]) -> pd.Series:
    plain = (x.item() if isinstance(x, np.ndarray) and not x.ndim else x for x in values)
    column = pd.Series(_objects(np.nan if x is None else x for x in plain), dtype=object)
    inferred = column.infer_objects()
    # A gap makes floats of integers, which would round a hash or a time in nanoseconds.
    is_rounded = inferred.dtype.kind == "f" and any(
        isinstance(x, Integral) and abs(int(x)) > 2**53 for x in column
    )
    return column if is_rounded else inferred


def as_table(names: list[str], trials: list[Trial], outcomes: list[Outcome]) -> pd.DataFrame:
    columns = parameter_columns(names, trials)
    columns["repeat"] = pd.Series([trial.repeat for trial in trials], dtype="int64")
    columns.setdefault("seed", pd.Series([x.seed for x in outcomes], dtype="int64"))
    for name, values in _outputs(outcomes).items():
        if name in columns:  # A parameter of another part of the grid.
            raise InputError(f"The output {name!r} has the name of a parameter. Rename it.")
        columns[name] = _output_column(values)
    columns["seconds"] = pd.Series([x.seconds for x in outcomes], dtype="float64")
    columns["error"] = pd.Series([x.error for x in outcomes], dtype="string")
    return pd.DataFrame(columns)


def as_dataset(
    axes: dict[str, list[Any]], repeats: int, trials: list[Trial], outcomes: list[Outcome]
) -> Any:
    import xarray as xr

    coords = {name: parameter_column(values).to_numpy() for name, values in axes.items()}
    coords["repeat"] = np.arange(repeats)
    shape = tuple(map(len, coords.values()))
    outputs = {name: _stacked(name, values) for name, values in _outputs(outcomes).items()}
    ours = {
        "seed": np.array([x.seed for x in outcomes], np.int64),
        "seconds": np.array([x.seconds for x in outcomes], np.float64),
        "error": np.array([x.error or "" for x in outcomes], str),
    }
    outputs |= {name: xr.DataArray(values) for name, values in ours.items() if name not in axes}
    variables = {}
    for name, flat in outputs.items():
        own = flat.dims[1:]
        if clashes := [dim for dim in own if dim in coords]:
            raise InputError(
                f"The output {name!r} has a dimension {clashes[0]!r}, as the sweep does. Rename it."
            )
        variables[name] = xr.DataArray(
            flat.to_numpy().reshape(shape + flat.shape[1:]),
            dims=(*coords, *own),
            coords={dim: flat[dim] for dim in own if dim in flat.coords},
        )
    return xr.Dataset(variables, coords)


def _stacked(name: str, values: list[Any]) -> Any:
    """Stack one output along a first dimension. NaN pads what is short or absent."""
    import xarray as xr

    present = {n: value for n, value in enumerate(values) if value is not None}
    arrays = {n: _labelled(name, value) for n, value in present.items()}
    if not arrays or any(array is None for array in arrays.values()):
        return xr.DataArray(_output_column(values).to_numpy())
    if len({frozenset(array.dims) for array in arrays.values()}) > 1:
        raise InputError(f"The output {name!r} has other dimensions at some points than at others.")
    stacked = xr.concat(
        list(arrays.values()), "_trial", coords="minimal", compat="override", join="outer"
    )
    return stacked.assign_coords(_trial=list(arrays)).reindex(_trial=range(len(values)))


def _labelled(name: str, value: Any) -> Any:
    """Return an array or a list of numbers with coordinates, and None for anything else."""
    import xarray as xr

    is_numbers = isinstance(value, list | tuple) and all(isinstance(x, Number) for x in value)
    if is_numbers or (isinstance(value, np.ndarray) and value.ndim):
        value = xr.DataArray(np.asarray(value), dims=[f"{name}_{n}" for n in range(np.ndim(value))])
    if not isinstance(value, xr.DataArray):
        return None
    return value.assign_coords(
        {d: np.arange(n) for d, n in value.sizes.items() if d not in value.coords}
    )
