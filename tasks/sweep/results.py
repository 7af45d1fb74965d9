"""Trials' outcomes as a DataFrame."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from shoal._errors import InputError
from shoal.pipeline import Failure, exact
from shoal.tasks.sweep.grids import Outcome, Trial


def error_of(value: Any) -> str | None:
    return f"{type(value.error).__name__}: {value.error}" if isinstance(value, Failure) else None


def _objects(values: Iterable[Any]) -> np.ndarray:
    return np.fromiter(values, object)  # `np.array` would look inside tuples and pipelines.


def parameter_column(values: list[Any]) -> pd.Series:
    """Keep values as they were given: to an estimator, 1 is not 1.0, and None is not NaN."""
    alike = len({type(x.item() if isinstance(x, np.generic) else x) for x in values}) == 1
    return exact.series(values) if alike else pd.Series(_objects(values), dtype=object)


def parameter_columns(names: list[str], trials: list[Trial]) -> dict[str, pd.Series]:
    points = [trial.point for trial in trials]
    return {name: parameter_column([p.get(name, np.nan) for p in points]) for name in names}


def outputs_of(outcomes: list[Outcome]) -> dict[str, list[Any]]:
    names = dict.fromkeys(name for outcome in outcomes for name in outcome.outputs)
    return {name: [outcome.outputs.get(name) for outcome in outcomes] for name in names}


def output_column(values: list[Any]) -> pd.Series:
    plain = (x[()] if isinstance(x, np.ndarray) and not x.ndim else x for x in values)
    return exact.series(np.nan if x is None or x is np.ma.masked else x for x in plain)


def as_table(names: list[str], trials: list[Trial], outcomes: list[Outcome]) -> pd.DataFrame:
    columns = parameter_columns(names, trials)
    columns["repeat"] = pd.Series([trial.repeat for trial in trials], dtype="int64")
    columns.setdefault("seed", pd.Series([x.seed for x in outcomes], dtype="int64"))
    for name, values in outputs_of(outcomes).items():
        if name in columns:  # A parameter of another part of the grid.
            raise InputError(f"The output {name!r} has the name of a parameter. Rename it.")
        columns[name] = output_column(values)
    columns["seconds"] = pd.Series([x.seconds for x in outcomes], dtype="float64")
    columns["error"] = pd.Series([x.error for x in outcomes], dtype="string")
    return pd.DataFrame(columns)
