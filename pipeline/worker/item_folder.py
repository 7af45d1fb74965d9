"""`shoal.item_folder`, which finds the running item from its chunk's marker."""

import socket
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from shoal._errors import InputError
from shoal.pipeline.isolation import nesting
from shoal.pipeline.isolation.protocol import CURRENT, RECORD, STEP, ProgressMarker
from shoal.pipeline.store import item_folders
from shoal.pipeline.store.item_folders import STATE, UnitFolders
from shoal.pipeline.tracing import hooks, states
from shoal.pipeline.tracing.journal import Journal
from shoal.pipeline.tracing.tracer import ChunkTracer

#: By thread, the folders of the chunks that it runs. There are several if an item runs a job.
_running: dict[int, list["ChunkFolders"]] = {}


def item_folder() -> Path:
    """Return a folder in which the running item can keep its own state, such as a fit's.

    It is empty at first, and has what the item left there when that runs again: after a retry, a
    lost job or a walltime, and with a checkpoint also in a later run. It is removed when the item
    is done or stale. An item may be stopped at any moment, so write a new file and rename it.
    """
    chunks = _running.get(threading.get_ident())
    if not chunks and nesting.in_child:  # This thread is the item's own.
        chunks = next(iter(_running.values()), None)
    if not chunks or chunks[-1].marker[CURRENT] < 0:
        raise InputError(
            "item_folder() is for the function that a job calls on each item. Call it there, and "
            "not in setup() or outside a run."
        )
    with hooks.unheard():
        return chunks[-1].current()


class ChunkFolders:
    """Without `folders`, as under `dask.compute`, they last only as long as the chunk."""

    def __init__(
        self,
        marker: ProgressMarker,
        folders: UnitFolders | None = None,
        positions: Sequence[int] = (),
        tracer: ChunkTracer | None = None,
    ) -> None:
        self.marker, self._folders, self._positions, self._tracer = (
            marker,
            folders,
            positions,
            tracer,
        )
        #: By offset, the folders that have been asked for, each with its mode.
        self._units: dict[int, tuple[Path, int]] = {}
        self._cleanup, self._lock = ExitStack(), threading.Lock()

    @contextmanager
    def in_use(self) -> Iterator["ChunkFolders"]:
        chunks = _running.setdefault(thread := threading.get_ident(), [])
        chunks.append(self)
        try:
            yield self
        finally:
            chunks.pop()
            if not chunks:
                del _running[thread]
            self._cleanup.close()

    def current(self) -> Path:
        offset, record, step = (int(self.marker[x]) for x in (CURRENT, RECORD, STEP))
        with self._lock:
            if offset not in self._units:
                self._units[offset] = self._open(offset)
            unit, mode = self._units[offset]
            return item_folders.make(unit / STATE / f"{step}-{record}", mode)

    def end_unit(self, offset: int) -> None:
        if offset in self._units:
            with hooks.unheard():
                Journal(self._units[offset][0]).settle()

    def discard_from(self, offset: int) -> None:
        """Remove the state of units that have run on inputs which another had changed."""
        for spoilt in [x for x in self._units if x >= offset]:
            item_folders.remove(self._units.pop(spoilt)[0])

    def _open(self, offset: int) -> tuple[Path, int]:
        if self._folders is None:
            temporary = self._cleanup.enter_context(tempfile.TemporaryDirectory())
            return Path(item_folders.Root.inside(temporary).path), 0o700
        if (found := self._folders.find(self._positions, offset)) is None:
            raise InputError(
                f"item_folder() needs a folder that {socket.gethostname()} shares with the driver. "
                "Name one with store=."
            )
        unit, mode = found
        if self._tracer:
            journal = Journal(unit)
            if change := journal.change_before(self._folders.run):
                cause = f"{states.describe(change)} has changed"
                print(f"An item's folder is emptied, since {cause}.", file=sys.stderr)
                item_folders.remove(unit)
                journal = Journal(unit)
            item_folders.make(unit, mode)
            self._tracer.keep_journal(journal, self._folders.run, offset)
        return found
