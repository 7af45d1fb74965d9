"""A running stage's item folders: telling each chunk where they are, and removing them."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from shoal.pipeline.checkpoint.stage import StageCheckpoint
from shoal.pipeline.driver.context import RunContext
from shoal.pipeline.store import item_folders
from shoal.pipeline.store.item_folders import Root, UnitFolders, unit_name


class StageFolders:
    def __init__(self, run: RunContext, number: int, checkpoint: StageCheckpoint | None) -> None:
        self._run, self._number, self._checkpoint = run, number, checkpoint
        self._due = 0.0

    def of(self, positions: Sequence[int]) -> UnitFolders:
        keys = self._checkpoint.keys_of(positions) if self._checkpoint else ()
        return UnitFolders(self._run.id, self._roots(), keys)

    def keep_resumable(self) -> None:
        """Items with folders count as saved work, so their own outputs must not make it stale."""
        if self._checkpoint and (began := time.monotonic()) >= self._due:
            if any(root.children() for root in self._roots()):
                self._checkpoint.note_outputs()
            self._due = began + max(1.0, 100 * (time.monotonic() - began))

    @contextmanager
    def finishing(self, pieces: list[Sequence[int]]) -> Iterator[None]:
        """Remove the folders of some units, once the block has saved their results."""
        existing = [folder for root in self._roots() for folder in root.children()]
        names = set[str]()
        for positions in pieces if existing else ():
            if self._checkpoint:  # A later run goes on with the records that have failed.
                positions = [x for x in positions if not self._checkpoint.lacks_records(x)]
            keys = self.of(positions).keys or [b""] * len(positions)
            names.update(map(unit_name, positions, keys))
        yield
        for folder in existing:
            if folder.name in names:
                item_folders.remove(folder)

    def _roots(self) -> list[Root]:
        if self._checkpoint:
            return self._checkpoint.item_roots
        return [root.below(self._number) for root in self._run.stores.item_roots]
