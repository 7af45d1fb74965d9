"""Results that go from the workers straight to a folder of Parquet files."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from shoal import pipeline
from shoal._errors import InputError
from shoal.pipeline.exact import arrow
from shoal.pipeline.sinks.parquet_folder import commit_parts, stage_part, staging_for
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
    target = Path(out).resolve()
    staging = staging_for(target)
    header = ["left", "right", *map(str, names)]
    if len(set(header)) < len(header):
        raise InputError(f"The columns {header} need names of their own. Give one another label=.")
    try:
        labels = tuple(arrow.from_series(pd.Series(side, dtype=side.dtype)) for side in ids)
    except arrow.REFUSALS:
        raise InputError(
            "Parquet needs row labels of one simple type. Use reset_index()."
        ) from None
    shared = {**shared, "make": make, "labels": labels, "header": header, "folder": str(staging)}
    parts = pipeline.map(
        write_part, candidates.units, shared=shared, cost=candidates.costs, **stage
    )
    return parts.then(partial(_publish, target=target))


def write_part(
    unit: Unit, *, make: Any, labels: Any, header: list[str], folder: str, **shared: Any
) -> tuple[str, int]:
    """Write one unit, and return the file's name and its rows."""
    left, right, columns = make(unit, **shared)
    table = pa.table([labels[0].take(left), labels[-1].take(right), *columns], names=header)
    return stage_part(table, folder, unit), len(left)


def _publish(parts: list[tuple[str, int]], *, target: Path) -> Written:
    commit_parts({name for name, _ in parts}, target)
    return Written(target, sum(rows for _, rows in parts))
