"""A folder of Parquet files, which the workers write and which appears when it is whole.

The parts gather in a hidden folder beside the target, which takes its name when all are there.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from shoal._atomic import atomic_write, check_writable, replace_folder
from shoal._errors import InputError

_PART = re.compile(r"part-[\d-]+[0-9a-f]{16}\.parquet")


def staging_for(target: Path) -> Path:
    """Return the hidden folder, unless the target holds something that must not be replaced."""
    check_writable(target.with_name(f".{target.name}.check"))
    if target.exists() and not (target.is_dir() and all(map(_PART.fullmatch, os.listdir(target)))):
        raise InputError(f"Cannot write to {target}: it holds something else. Name a new folder.")
    return target.with_name(f".{target.name}.partial")


def stage_part(table: pa.Table, staging: str, position: Iterable[int]) -> str:
    """Write a part on a worker, and return its name. Names sort by `position`."""
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    content = sink.getvalue()
    # Named by content too, so that another job's parts can never be taken for this one's.
    place = "-".join(f"{number:012}" for number in position)
    name = f"part-{place}-{hashlib.sha256(content).hexdigest()[:16]}.parquet"
    os.makedirs(staging, exist_ok=True)
    with atomic_write(Path(staging, name)) as file:
        file.write(content)
    return name


def commit_parts(names: set[str], target: Path) -> None:
    """Replace the target with a folder of these parts, and no others."""
    staging = staging_for(target)
    staging.mkdir(exist_ok=True)
    for name in names - set(os.listdir(staging)):
        if not (target / name).exists():  # A finished run that is resumed finds its parts there.
            raise InputError(
                f"{staging / name} is missing. The workers must see the same files as this "
                "process; if the parts of a checkpoint were deleted, use another checkpoint."
            )
        shutil.copyfile(target / name, staging / name)
    for name in set(os.listdir(staging)) - names:
        (staging / name).unlink()
    replace_folder(staging, target)
