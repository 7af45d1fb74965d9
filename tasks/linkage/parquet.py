"""Results that go from the workers straight to a folder of Parquet files."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from shoal import pipeline
from shoal._errors import InputError
from shoal.pipeline.exact import arrow
from shoal.pipeline.sinks.parquet.folder import ParquetFolder
from shoal.pipeline.sinks.parquet.job import file_for_each
from shoal.tasks.linkage.blocking.pairs import Candidates, Unit


class Written(NamedTuple):
    """A folder of Parquet files, which `pandas.read_parquet` reads as one table."""

    path: Path
    rows: int


def stream(
    make: Callable[..., tuple[Any, Any, Any]],
    candidates: Candidates,
    out: str | os.PathLike[str],
    *,
    ids: Sequence[pd.Index],
    names: Sequence[Any],
    shared: dict[str, Any],
    **stage: Any,
) -> pipeline.Job:
    """Return a job that writes each unit's (left rows, right rows, columns), giving `Written`."""
    folder = ParquetFolder.at(Path(out), None)
    header = ["left", "right", *map(str, names)]
    if len(set(header)) < len(header):
        raise InputError(f"The columns {header} need names of their own. Give one another label=.")
    try:
        labels = tuple(arrow.from_series(pd.Series(side, dtype=side.dtype)) for side in ids)
    except arrow.REFUSALS:
        raise InputError(
            "Parquet needs row labels of one simple type. Use reset_index()."
        ) from None
    shared = {**shared, "make": make, "labels": labels, "header": header}
    tables = pipeline.map(to_table, candidates.units, shared=shared, cost=candidates.costs, **stage)
    return file_for_each(tables, folder).then(_written)


def to_table(unit: Unit, *, make: Any, labels: Any, header: list[str], **shared: Any) -> pa.Table:
    left, right, columns = make(unit, **shared)
    return pa.table([labels[0].take(left), labels[-1].take(right), *columns], names=header)


def _written(result: tuple[str, int]) -> Written:
    return Written(Path(result[0]), result[1])
