"""Results that go from the workers straight to a folder of Parquet files."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from shoal import pipeline
from shoal._atomic import check_writable
from shoal._errors import InputError
from shoal.pipeline.exact import arrow
from shoal.pipeline.io.tables.write_parquet import encoded
from shoal.pipeline.sinks.folder import StoreFolder
from shoal.pipeline.sinks.parquet.commit import commit, recover
from shoal.pipeline.sinks.parquet.folder import (
    ParquetFolder,
    key_in,
    key_of,
    refuse_failures,
    stage,
)
from shoal.tasks.linkage.blocking.pairs import Candidates, Unit

#: A file's name and its rows. Checkpoints hold these.
Part = tuple[str, int]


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
    **options: Any,
) -> pipeline.Job:
    """Return a job that writes each unit's (left rows, right rows, columns), giving `Written`."""
    folder = ParquetFolder.at(Path(out), None)
    check_writable(Path(f"{folder.staging.url}.check"))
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
    write = partial(pipeline.map, write_part, shared=shared | {"folder": folder.staging.url})
    parts = write(candidates.units, cost=candidates.costs, **options)
    return parts.then(
        partial(_with_lost_parts, folder, partial(write, **options), candidates.units)
    )


def write_part(
    unit: Unit, *, make: Any, labels: Any, header: list[str], folder: str, **shared: Any
) -> Part:
    left, right, columns = make(unit, **shared)
    content = encoded(pa.table([labels[0].take(left), labels[-1].take(right), *columns], header))
    name = f"part-{'-'.join(f'{number:012}' for number in unit)}-{key_of(content)}.parquet"
    return stage(StoreFolder(folder, None), name, content), len(left)


def _with_lost_parts(
    folder: ParquetFolder, write: Any, units: Sequence[Unit], parts: list[Part]
) -> pipeline.Job | Written:
    """Publish the parts, having written again those of a checkpoint that have been deleted."""
    refuse_failures(folder, parts)
    recover(folder)
    there = folder.files()
    lost = [n for n, (name, _) in enumerate(parts) if key_in(name) not in there]
    publish = partial(_publish, folder, [x for x in parts if key_in(x[0]) in there])
    return write([units[n] for n in lost]).unsaved().then(publish) if lost else publish([])


def _publish(folder: ParquetFolder, parts: list[Part], others: list[Part]) -> Written:
    refuse_failures(folder, others)
    commit(folder, {name: key_in(name) for name, _ in parts + others})
    folder.staging.discard()
    return Written(Path(folder.target.url), sum(rows for _, rows in parts + others))
