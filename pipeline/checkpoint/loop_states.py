"""A loop's state in the checkpoint: a version with a row for each value, which a save replaces."""

import hashlib
import os
import pickle
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any

from shoal._errors import InputError
from shoal.pipeline.checkpoint.database import DATABASE, explained
from shoal.pipeline.checkpoint.index import FILE_BYTES, REPLACED, Checkpoint, SavedPart, Version
from shoal.pipeline.checkpoint.staleness import Versions
from shoal.pipeline.checkpoint.work import Work
from shoal.pipeline.digest.digester import Digester, Fingerprint
from shoal.pipeline.digest.forms import Unidentifiable
from shoal.pipeline.digest.results import KEY_BYTES
from shoal.pipeline.io.folders import checkpoint_folder
from shoal.pipeline.serialize.shared_memory import framed
from shoal.pipeline.store import values
from shoal.pipeline.store.segments import Receipt, SegmentWriter, new_name
from shoal.pipeline.worker.output import Stored

_KIND = {"the kind of work": "a loop's state"}


def fingerprint_of(inputs: Mapping[str, Any]) -> Fingerprint:
    try:
        return _KIND | {str(name): Digester().digest(x).hex() for name, x in inputs.items()}
    except Unidentifiable as error:
        raise InputError(f"A checkpoint cannot know a loop's inputs again: {error}.") from None


def load(versions: Versions, work: Work, stale: str | None) -> dict[str, Any]:
    """Return the saved values, and change nothing. Raise `Damaged` if one cannot be read."""
    version, differences, _ = versions.refuse_if_stale(work)
    if version is None or (differences and stale == "redo"):
        return {}
    rows = (versions.checkpoint.stored(row) for row, *_ in versions.checkpoint.keys_of(version))
    return {pickle.loads(x.labels or b"")[0]: values.load(x.receipt)[0] for x in rows}


def save(versions: Versions, work: Work, named: dict[str, Any]) -> None:
    """Replace some values, and all those of the loop's other versions."""
    checkpoint, version = versions.checkpoint, versions.open(work).version
    parts = [_part(checkpoint, name, value) for name, value in named.items()]
    keys = {part.keys for part in parts}
    replaced = [
        row
        for each in _versions_of(checkpoint, work.name)
        for row, _, key, _ in checkpoint.keys_of(each)
        if each.id != version.id or key in keys
    ]
    receipts = [checkpoint.stored(row).receipt for row in replaced]
    checkpoint.save(version, parts, {row: {0: REPLACED} for row in replaced})
    for receipt in receipts:
        receipt.store.remove(filter(None, [receipt.segment]))


def discard(folder: str | os.PathLike[str], name: str) -> None:
    if (checkpoint_folder(folder) / DATABASE).exists():
        with closing(Checkpoint(folder, drive=True)) as checkpoint:
            checkpoint.remove_versions(_versions_of(checkpoint, name))


def _versions_of(checkpoint: Checkpoint, name: str) -> Iterable[Version]:
    named = (version for version in checkpoint.versions() if version.name == name)
    return [version for version in named if _KIND.items() <= version.fingerprint.items()]


def _part(checkpoint: Checkpoint, name: str, value: Any) -> SavedPart:
    """A large value has a segment of its own, so that it can go without the others."""
    (pickled, code), store = values.dump([value]), checkpoint.stores.current
    with explained(checkpoint.folder, "write"):
        if pickled.nbytes >= FILE_BYTES and store.is_folder:
            with closing(SegmentWriter(store)) as segment:
                receipt = segment.append(framed(pickled))
                segment.sync()  # It takes the place of the only other copy.
        elif (receipt := Receipt.of(pickled)).size >= FILE_BYTES:
            store.write(own := new_name(), receipt.content or b"")
            receipt = receipt._replace(content=None, store=store, segment=own)
    key = hashlib.sha256(name.encode()).digest()[:KEY_BYTES]
    return SavedPart([0], key, {}, Stored(receipt._replace(code=code), None, pickle.dumps([name])))
