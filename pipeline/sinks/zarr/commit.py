"""Finishing a store: the pieces become its chunks, and its metadata is written last."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from shoal import pipeline
from shoal._errors import InputError
from shoal.pipeline.sinks.folder import StoreFolder
from shoal.pipeline.sinks.zarr.chunks import Array, Piece, Repack, arrange, in_tasks, repack
from shoal.pipeline.sinks.zarr.claim import REPLACING
from shoal.pipeline.sinks.zarr.lock import RECORD, OutputLocation
from shoal.pipeline.sinks.zarr.metadata import ROOT

_METADATA = (ROOT, ".zmetadata", ".zgroup", ".zarray")

#: Files' sizes, by name.
Sizes = dict[str, int]


def commit(
    location: OutputLocation,
    arrays: Iterable[Array],
    pieces: Mapping[str, Sequence[Piece]],
    metadata: Callable[[Sizes], dict[str, bytes]],
    result: Callable[[], Any],
) -> Any:
    """Return `result()` once the store is whole, or a job that gives it.

    `pieces` are by their arrays' paths. `metadata` takes the chunks' sizes, and gives the store's
    other files in the order in which they are to be written.
    """
    whole: dict[str, Piece] = {}
    repacks: list[Repack] = []
    for array in arrays:
        ready, others = arrange(array, pieces[array.path])
        whole |= ready
        repacks += others
    if repacks:
        _check(location.folder, {x.name: x.size for own in pieces.values() for x in own})
    publish = partial(_publish, location, whole, metadata, result)
    return after_repacking(repacks, location.folder, location, publish)


def after_repacking(
    repacks: list[Repack],
    source: StoreFolder,
    location: OutputLocation,
    then: Callable[[list[Sizes]], Any],
) -> Any:
    """Have the workers make some files, if there are any, and go on with their sizes."""
    if not repacks:
        return then([])
    shared = {"source": source, "location": location}
    return pipeline.map(repack, in_tasks(repacks), shared=shared).unsaved().then(then)


def _publish(
    location: OutputLocation,
    whole: dict[str, Piece],
    metadata: Callable[[Sizes], dict[str, bytes]],
    result: Callable[[], Any],
    repacked: list[Sizes],
) -> Any:
    folder, target = location.folder, location.target
    made = {name: size for sizes in repacked for name, size in sizes.items()}
    chunks = made | {name: piece.size for name, piece in whole.items()}
    files = {name: whole[name].name if name in whole else name for name in chunks}
    with location.writing():
        _check(folder, {files[name]: size for name, size in chunks.items()})
        documents = metadata(chunks)
        if folder != target:
            _remove_store(target)
        folder.move_to(target, {old: x for x, old in files.items() if folder != target or old != x})
        for name, content in documents.items():
            target.write(name, content)
        if folder == target:
            folder.remove(folder.sizes().keys() - chunks.keys() - documents.keys())
        else:
            target.remove([RECORD])
            folder.discard()
        return result()


def _remove_store(target: StoreFolder) -> None:
    """Metadata goes first, from the top, or a missing chunk would read as fill values."""
    target.write_json(RECORD, REPLACING)
    old = sorted(target.sizes().keys() - {RECORD}, key=lambda name: name.count("/"))
    target.remove(name for name in old if os.path.basename(name) in _METADATA)
    target.remove(name for name in old if os.path.basename(name) not in _METADATA)


def _check(folder: StoreFolder, expected: Sizes) -> None:
    found = folder.sizes()
    if lost := [name for name, size in expected.items() if found.get(name) != size]:
        raise InputError(
            f"{folder.url} lacks {len(lost):,} chunks that workers wrote, such as {lost[0]}. "
            "Every worker must see the same storage as this process."
        )
