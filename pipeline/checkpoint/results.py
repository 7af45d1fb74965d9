"""What a user does with a checkpoint outside a run: reading it, and pruning it."""

import functools
import os
import pickle
import warnings
from array import array
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from operator import itemgetter
from typing import Any, NamedTuple

from shoal.pipeline.checkpoint.index import REPLACED, Checkpoint, Version
from shoal.pipeline.plan.results import flattened
from shoal.pipeline.store import values
from shoal.pipeline.store.scratch import remove_abandoned
from shoal.pipeline.store.segments import Damaged
from shoal.pipeline.worker.partitions import Partition
from shoal.pipeline.worker.verbs import DROPPED


class SavedResult(NamedTuple):
    """One result in a checkpoint. A large item is given as a line that describes it."""

    stage: str
    index: int  # type: ignore[assignment]
    item: Any
    value: Any


def read_checkpoint(folder: str | os.PathLike[str]) -> Iterator[SavedResult]:
    """Yield what a checkpoint holds, also while its run is going, without running anything.

    Each result has `stage` (its name), `index`, `item` and `value`. They come by stage, then by
    index. In a stage of records, a value is a list of them. Old versions are left out. A checkpoint
    holds pickles, which can run code, so read only those that you trust.
    """
    with ExitStack() as cleanup:
        checkpoint = cleanup.enter_context(closing(Checkpoint(folder, drive=False)))
        checkpoint.refuse_if_untrusted()
        if checkpoint.broken:
            warnings.warn(f"Some results in {folder} are damaged, and are left out.", stacklevel=2)
        cleanup.pop_all()

    def results() -> Iterator[SavedResult]:
        with closing(checkpoint):
            for version in checkpoint.versions():
                yield from () if version.is_old else _results_of(checkpoint, version)

    return results()


def _results_of(checkpoint: Checkpoint, version: Version) -> Iterator[SavedResult]:
    """No query stays open, which would block the driver."""

    @functools.lru_cache(8)
    def opened(row: int) -> tuple[list[Any] | None, list[Any]]:
        stored = checkpoint.stored(row)
        if stored.slices is None:
            results = values.load(stored.receipt)
        else:
            results = list(map(flattened, stored.slices.load(stored.receipt)))
        with suppress(Exception):
            return pickle.loads(stored.labels or b""), results
        return None, results

    def load(row: int, offset: int, position: int) -> tuple[Any, Any]:
        items, results = opened(row)
        value = results[offset]
        value = value.records if type(value) is Partition else value
        return f"batch {position}" if items is None else items[offset], value

    entries: list[tuple[int, Callable[..., tuple[Any, Any]], tuple[int, ...]]] = [
        (position, load, (row, offset, position))
        for row, positions, _, _ in checkpoint.keys_of(version)
        for offset, position in enumerate(array("q", positions))
        if position != REPLACED
    ]
    if first := checkpoint.first:
        entries += [(position, first.load, (row,)) for row, position in first.rows_of(version.id)]
    for position, read, arguments in sorted(entries, key=itemgetter(0)):
        try:
            item, value = read(*arguments)
        except Damaged as error:
            message = f"Result {position} of {version.name!r} cannot be read: {error}"
            warnings.warn(message, stacklevel=3)
        else:
            if value is not DROPPED and item is not DROPPED:
                yield SavedResult(version.name, position, item, value)


class Pruned(NamedTuple):
    stage: str
    results: int
    nbytes: int


def prune(folder: str | os.PathLike[str], *, dry_run: bool = False) -> list[Pruned]:
    """Remove a checkpoint's old versions, and say what each held."""
    Checkpoint(folder, drive=False).close()  # A driver would make the folder if it were not there.
    with closing(Checkpoint(folder, drive=not dry_run)) as checkpoint:
        old = [version for version in checkpoint.versions() if version.is_old]
        pruned = [Pruned(version.name, *checkpoint.size_of(version)) for version in old]
        if not dry_run:
            remove_abandoned(str(checkpoint.folder))
            if old:
                checkpoint.remove_versions(old)
        return pruned
