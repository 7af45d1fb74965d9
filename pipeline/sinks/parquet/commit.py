"""Putting staged files in the place of an older output, and ending a swap that was cut off."""

import json
import os
import posixpath
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from shoal.pipeline.io.lease import Lease
from shoal.pipeline.sinks.folder import StoreFolder
from shoal.pipeline.sinks.parquet.folder import SCHEMA, UNFINISHED, File, ParquetFolder

_OLDER, _WORK = "older", "work-"
_NOTE = "This table is being replaced. If that run has died, compute its job again."


def commit(folder: ParquetFolder, keys: dict[str, str], schema: bytes | None = None) -> None:
    """Make the output a folder with the files of these keys, by name, and no others."""
    if not folder.target.is_local:
        _copy_in(folder, _sources(folder, keys), schema)
        return
    os.makedirs(folder.staging.url, exist_ok=True)
    with _lease(folder) as lease:
        _rename_in(folder, _sources(folder, keys), schema, lease)


def recover(folder: ParquetFolder) -> None:
    """Make the output whole again, if a run was killed while it swapped the files."""
    if not folder.target.is_local:
        _end_swap(folder.target)
    elif (older := Path(folder.staging.url, _OLDER)).exists():
        with _lease(folder):
            if older.exists() and not folder.target.entries():
                older.rename(folder.target.url)


def _lease(folder: ParquetFolder) -> Lease:
    staging = Path(folder.staging.url)

    def fence() -> None:
        """A commit that wakes must not find the folder that it was filling."""
        for work in list(staging.glob(f"{_WORK}*")):
            work.rename(staging / f"abandoned-{work.name}")

    return Lease(staging / "commit", wait=True, fence=fence)


def _sources(folder: ParquetFolder, keys: dict[str, str]) -> dict[str, File]:
    files = folder.files()
    if lost := set(keys.values()) - files.keys():
        raise folder.lacking(min(lost))
    return {name: files[key] for name, key in keys.items()}


def _rename_in(
    folder: ParquetFolder, sources: dict[str, File], schema: bytes | None, lease: Lease
) -> None:
    target, old = Path(folder.target.url), folder.own_files()
    are_there = all((x.folder, x.name) == (folder.target, name) for name, x in sources.items())
    if are_there and not schema and old.keys() == sources.keys():
        return
    work = Path(tempfile.mkdtemp(prefix=_WORK, dir=folder.staging.url))
    new, moved = work / "new", dict[File, Path]()
    for name, file in sources.items():
        (path := new / name).parent.mkdir(parents=True, exist_ok=True)
        lease.check()
        if file.folder == folder.target or file in moved:
            shutil.copyfile(moved.get(file, file.path), path)
        else:
            moved[file] = Path(file.path).rename(path)
    if confused := sources.keys() - StoreFolder(str(new), None).sizes().keys():
        raise folder.refusal(f"its disk takes {posixpath.dirname(min(confused))} for another name")
    if schema:
        (new / SCHEMA).write_bytes(schema)
    for name in [*sources, *[SCHEMA] * bool(schema)] if old else ():
        with open(new / name, "rb") as written:  # So that a power cut cannot take both outputs.
            os.fsync(written.fileno())
    older = Path(folder.staging.url, _OLDER)
    lease.check()
    with suppress(FileNotFoundError):
        older.rename(work / "oldest")
    try:
        if target.exists():
            shutil.copymode(target, new)
            target.rename(older)
        new.rename(target)
    finally:
        if older.exists():
            older.rename(work / _OLDER if target.exists() else target)


def _copy_in(folder: ParquetFolder, sources: dict[str, File], schema: bytes | None) -> None:
    """An object store has no rename. The old files stay until all the new ones are there."""
    target = folder.target
    _end_swap(target)
    old, new = folder.own_files(), {name: file.size for name, file in sources.items()}
    system, root = target.locate("")
    wanted = {f"{root}/{x}": file.path for x, file in sources.items() if old.get(x) != file.size}
    swap = {"note": _NOTE, "old": list(old), "new": new, "schema": schema and schema.hex()}
    target.write(UNFINISHED, json.dumps(swap).encode())
    try:
        for parent in () if system.async_impl else set(map(posixpath.dirname, wanted)):
            system.makedirs(parent, exist_ok=True)
        if wanted:
            system.copy(list(wanted.values()), list(wanted))
    finally:
        is_new = _end_swap(target)
    if not is_new:
        raise folder.refusal("another run wrote to it at the same time")


def _end_swap(target: StoreFolder) -> bool:
    """Keep the new files if they are all there, and else the old. Return which."""
    if not (swap := target.read_json(UNFINISHED)):
        return False
    found, old, new = target.sizes(), set(swap["old"]), swap["new"]
    is_new = new.items() <= found.items()
    target.remove(found.keys() & (old - new.keys() if is_new else new.keys() - old))
    if is_new and swap["schema"]:
        target.write(SCHEMA, bytes.fromhex(swap["schema"]))
    target.remove([UNFINISHED])
    return is_new
