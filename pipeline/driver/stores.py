"""Where one run's segments go, and how long each lasts.

Without a store or a checkpoint, they go in Dask's `temporary-directory`, or else TMPDIR. A value
that is lost or damaged is made again.

The driver holds only receipts, but for the items given, the results asked for, the inputs of `then`
and `then_each`, and results small enough to ride in their receipts.
"""

import os
import queue
import shutil
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from shoal._config import setting
from shoal._errors import InputError, is_disk_full, reason_of
from shoal.cluster import state_folder
from shoal.pipeline.checkpoint.database import checkpoint_error
from shoal.pipeline.checkpoint.index import FILE_BYTES, Checkpoint
from shoal.pipeline.driver.backends.base import Backend
from shoal.pipeline.io.folders import store_place
from shoal.pipeline.io.urls import check_bucket
from shoal.pipeline.store import values
from shoal.pipeline.store.item_folders import Root
from shoal.pipeline.store.scratch import (
    remove_abandoned,
    scratch_prefix,
    scratch_store,
    temporary_folder,
)
from shoal.pipeline.store.segments import NOWHERE, Damaged, Receipt, Store
from shoal.pipeline.worker.output import Output
from shoal.pipeline.worker.parts import Outcome
from shoal.pipeline.worker.task import with_segment

# Results that only another stage wants pass through the driver while they are smaller than this.
_RIDING_BYTES = 32 << 10


class Lease:
    """A segment that is not saved, or a worker's copy of one that is, lasts as long as this."""


class RunStores:
    def __init__(self, store: str | None, checkpoint: Checkpoint | None, backend: Backend) -> None:
        self._checkpoint, self._backend = checkpoint, backend
        #: The user's `store=`.
        self.chosen = store
        self._leases: weakref.WeakValueDictionary[str, Lease] = weakref.WeakValueDictionary()
        #: The name and bytes of the last segment from a worker, whose other parts may follow.
        self._fetched = "", b""
        self._cleanup = ExitStack()

    def open(self) -> None:
        if self._checkpoint:
            remove_abandoned(str(self._checkpoint.folder))
        if self.chosen:  # One that cannot be used is refused before the work.
            _ = self._scratch

    def close(self) -> None:
        self._fetched = "", b""
        self._cleanup.close()

    def output(self, *, saved: bool, has_readers: bool) -> Output:
        """Say where a stage's results are to go."""
        if not (saved and self._checkpoint):
            return Output(self._scratch, _RIDING_BYTES, has_readers=has_readers)
        writes = bool(setting("worker-writes")) or not self._backend.remote
        least_bytes = _RIDING_BYTES if has_readers else FILE_BYTES
        return Output(self._checkpoint.stores.current, least_bytes, writes, has_readers)

    def receive(self, outcome: Outcome, output: Output, *, saved: bool) -> None:
        """Write, unopened, what a worker could not. Raise `Damaged` if it was lost meanwhile."""
        if saved and outcome.held:
            content = self._backend.fetch_segment(outcome.held)
            with self._explained(output.store):
                output.store.write(outcome.held, content)
        if output.store.url:
            with self._explained(output.store):
                outcome.parts = with_segment(outcome.parts, output, output.store.write)

    def lease(self, receipt: Receipt, *, saved: bool) -> Lease | None:
        name = receipt.segment
        if not name or (saved and not self._backend.holds(name)):
            return None
        if (lease := self._leases.get(name)) is None:
            lease = self._leases[name] = Lease()
            weakref.finalize(lease, self._ended.put, (NOWHERE if saved else receipt.store, name))
        return lease

    def load(self, receipt: Receipt) -> Any:
        """Open a receipt on the driver, or raise `Damaged`."""
        try:
            return values.load(receipt)
        except Damaged:
            if receipt.content is not None or not self._backend.holds(receipt.segment):
                raise
        if self._fetched[0] != receipt.segment:
            self._fetched = receipt.segment, self._backend.fetch_segment(receipt.segment, receipt)
        return values.load(receipt.with_content(memoryview(self._fetched[1])))

    @cached_property
    def item_roots(self) -> list[Root]:
        """Where items keep their own state if there is no checkpoint."""
        if self.chosen and self._scratch.is_folder:
            return [self._in_scratch()]
        roots, elsewhere = [], self._backend.elsewhere
        with suppress(OSError, InputError):  # A run whose items want none goes on without.
            if not elsewhere:
                roots.append(self._root_in(temporary_folder(), ""))
            elif self._backend.may_be_here and not self.chosen:
                roots.append(self._in_scratch())
        if elsewhere and (shared := state_folder.marker()):
            roots.append(self._root_in(state_folder.path(), shared))
        return roots

    def _in_scratch(self) -> Root:
        return Root.inside(self._scratch.url, self._scratch.path_of(self._scratch.marker))

    def _root_in(self, inside: str | Path, marker: str) -> Root:
        """Most runs need none, so it is left for an item to make."""
        folder = Path(inside, scratch_prefix() + os.urandom(8).hex())
        self._cleanup.callback(_remove_scratch, folder)
        return Root.inside(folder, marker)

    @cached_property
    def _scratch(self) -> Store:
        inside = self.chosen or (self._checkpoint and str(self._checkpoint.folder))
        if not inside and not self._backend.may_be_here:
            return NOWHERE
        inside = inside or temporary_folder()
        with self._explained(Store(inside)):
            return self._cleanup.enter_context(scratch_store(inside))

    @cached_property
    def _ended(self) -> "queue.SimpleQueue[Any]":
        """Segments are removed on a thread, since a bucket is slow and a lease may end anywhere."""
        ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=_remove_each, args=(ended, self._backend), daemon=True).start()
        self._cleanup.callback(ended.put, None)
        return ended

    @contextmanager
    def _explained(self, store: Store) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # A bucket's client has errors of its own.
            if self._checkpoint and store.url.startswith(str(self._checkpoint.folder)):
                raise checkpoint_error(
                    self._checkpoint.folder, "write the checkpoint", error
                ) from error
            raise _unusable(store.url, error, resumes=bool(self._checkpoint)) from error


def _remove_scratch(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder, ignore_errors=True)
        remove_abandoned(str(folder.parent))


def usable_store(given: Any) -> str:
    """Return the place that `store=` names, having made it if it is a folder."""
    place = store_place(given)
    try:
        if Store(place).is_folder:
            os.makedirs(place, 0o775, exist_ok=True)
        else:
            check_bucket(place, None)
            Store(place).names()
    except InputError:
        raise
    except Exception as error:
        raise _unusable(place, error, resumes=False) from error
    return place


def _unusable(url: str, cause: Exception, *, resumes: bool) -> InputError:
    advice = "Free some space there, or name" if is_disk_full(cause) else "Name"
    return InputError(
        f"Cannot keep results in {url}: {reason_of(cause).rstrip('.')}. {advice} another place "
        f"with store=.{' What the checkpoint holds is safe, and a rerun resumes.' * resumes}"
    )


def _remove_each(ended: "queue.SimpleQueue[Any]", backend: Backend) -> None:
    while segment := ended.get():
        store, name = segment
        with suppress(Exception):  # The run's end removes it all the same.
            if backend.holds(name):
                backend.drop_segment(name)
            elif store.url:
                store.remove([name])
