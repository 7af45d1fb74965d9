"""Beginning a store: what may be at its URL, and in which folder a run writes."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from shoal._errors import InputError, reason_of
from shoal.pipeline.io.urls import StorageOptions, Url, check_bucket, check_options
from shoal.pipeline.sinks.folder import StoreFolder
from shoal.pipeline.sinks.zarr.lock import RECORD, STAGING
from shoal.pipeline.sinks.zarr.metadata import VERSION, checked_record, finished_record

#: A store's record while its files are swapped, by which a rerun finds the new ones.
REPLACING = {"version": VERSION, "replacing": True}

_REPLACEMENT_SUFFIX = ".shoal-partial"
_LONGEST_NAME_BYTES = 255 - len(_REPLACEMENT_SUFFIX)


def target_at(url: Url, storage_options: StorageOptions) -> StoreFolder:
    """Return a store's folder, having refused what can be told without a request."""
    check_options(storage_options)
    folder = StoreFolder.at(url, storage_options)
    if "::" in folder.url:
        raise InputError(f"Cannot store in {folder.url}: name a folder with a plain URL.")
    if folder.is_local:
        _check_local(folder.url)
    elif set("*?[") & set(folder.url.split("/", 3)[-1]):
        # fsspec would take them for wildcards when it deletes and copies.
        raise InputError(f"Cannot store in {folder.url}: its path has *, ? or [.")
    return folder


def _check_local(path: str) -> None:
    if len(os.fsencode(os.path.basename(path))) > _LONGEST_NAME_BYTES:
        raise InputError(
            f"Cannot store in {path:.80}...: its name is over {_LONGEST_NAME_BYTES} bytes long."
        )
    nearest = path
    while not os.path.exists(nearest):
        nearest = os.path.dirname(nearest)
    if not os.path.isdir(nearest):
        raise InputError(f"Cannot store in {path}: {nearest} is a file.")


def refuse_sources(target: StoreFolder, sources: Iterable[str]) -> None:
    """A run that is killed as it replaces its own input could never be resumed."""
    for source in sources:
        ours, theirs = f"{target.url}/", f"{StoreFolder.at(source, None).url}/"
        if ours.startswith(theirs) or theirs.startswith(ours):
            raise InputError(f"Cannot store in {target.url}: the input is read from it.")


@contextmanager
def claiming(target: StoreFolder) -> Iterator[None]:
    """No work is done yet, so a folder that cannot be written is bad input."""
    check_bucket(target.url, target.storage_options)
    try:
        _refuse_unknown_files(target)
        yield
    except OSError as error:
        if not target.is_local:
            raise
        reason = reason_of(error.__cause__ or error)
        raise InputError(f"Cannot store in {target.url:.300}: {reason}.") from None


def working_folder(target: StoreFolder) -> tuple[StoreFolder, dict[str, Any]]:
    """Return the folder to write in, and the record of any unfinished work there."""
    folder = target
    if finished_record(target) is not None or target.read_json(RECORD) == REPLACING:
        # The old store stays whole until the new one, beside it, is ready.
        folder = StoreFolder(target.url + _REPLACEMENT_SUFFIX, target.storage_options)
        folder.check_beside(target)
        _refuse_unknown_files(folder)
    return folder, checked_record(folder, folder.read_json(RECORD))


def has_work(folder: StoreFolder, kind: str) -> bool:
    return any(name.startswith(f"{kind}/") for name in folder.sizes())


def clear(folder: StoreFolder, record: dict[str, Any]) -> None:
    """Delete unfinished work, having first stopped any run that is still at it."""
    if record:
        folder.write_json(RECORD, record | {"token": ""})
    folder.remove(name for name in folder.sizes() if name != RECORD)


def _refuse_unknown_files(folder: StoreFolder) -> None:
    """Refuse a folder that is neither empty nor a store, since we delete what is not ours."""
    if folder.size(RECORD) is not None or finished_record(folder) is not None:
        return
    if unknown := [name for name in folder.entries() if name != STAGING]:
        why = f"not a Zarr store, and holds {unknown[0]}" if unknown[0] else "a file"
        raise InputError(f"Cannot store in {folder.url}: it is {why}.")
