"""Results that go from the workers straight to a folder of Parquet files."""

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from shoal import pipeline
from shoal._atomic import atomic_write, check_writable
from shoal._errors import InputError
from shoal.pipeline.exact import arrow
from shoal.tasks.linkage.blocking.pairs import Candidates, Unit

_PART = re.compile(r"part-[\d-]+[0-9a-f]{16}\.parquet")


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
    """Return a job that writes each unit's (left rows, right rows, columns), and gives `Written`.

    The parts gather in a hidden folder beside `out`, which takes its name when all are there.
    """
    target = Path(out).resolve()
    _check_replaceable(target)
    header = ["left", "right", *map(str, names)]
    if len(set(header)) < len(header):
        raise InputError(f"The columns {header} need names of their own. Give one another label=.")
    try:
        labels = tuple(arrow.from_series(pd.Series(side, dtype=side.dtype)) for side in ids)
    except arrow.REFUSALS:
        raise InputError(
            "Parquet needs row labels of one simple type. Use reset_index()."
        ) from None
    staging = target.with_name(f".{target.name}.partial")
    shared = {**shared, "make": make, "labels": labels, "header": header, "folder": str(staging)}
    parts = pipeline.map(
        write_part, candidates.units, shared=shared, cost=candidates.costs, **stage
    )
    return parts.then(partial(_publish, staging=staging, target=target))


def write_part(
    unit: Unit, *, make: Any, labels: Any, header: list[str], folder: str, **shared: Any
) -> tuple[str, int]:
    """Write one unit, and return the file's name and its rows."""
    left, right, columns = make(unit, **shared)
    table = pa.table([labels[0].take(left), labels[-1].take(right), *columns], names=header)
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    content = sink.getvalue()
    # Named by content too, so that another job's parts can never be taken for this one's.
    place = "-".join(f"{number:012}" for number in unit)
    name = f"part-{place}-{hashlib.sha256(content).hexdigest()[:16]}.parquet"
    os.makedirs(folder, exist_ok=True)
    with atomic_write(Path(folder, name)) as file:
        file.write(content)
    return name, len(left)


def _check_replaceable(target: Path) -> None:
    check_writable(target.with_name(f".{target.name}.check"))
    if target.exists() and not (target.is_dir() and all(map(_PART.fullmatch, os.listdir(target)))):
        raise InputError(f"Cannot write to {target}: it holds something else. Name a new folder.")


def _publish(parts: list[tuple[str, int]], *, staging: Path, target: Path) -> Written:
    _check_replaceable(target)
    staging.mkdir(exist_ok=True)
    names = {name for name, _ in parts}
    for name in names - set(os.listdir(staging)):
        if not (target / name).exists():  # A finished run that is resumed finds its parts there.
            raise InputError(
                f"{staging / name} is missing. The workers must see the same files as this "
                "process; if the parts of a checkpoint were deleted, use another checkpoint."
            )
        shutil.copyfile(target / name, staging / name)
    for name in set(os.listdir(staging)) - names:
        (staging / name).unlink()
    older = target.with_name(f".{target.name}.older")
    shutil.rmtree(older, ignore_errors=True)
    if target.exists():
        target.rename(older)
    staging.rename(target)
    shutil.rmtree(older, ignore_errors=True)
    return Written(target, sum(rows for _, rows in parts))
