"""`shoal.item_folder`, which finds the running item from its chunk's marker."""

import socket
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from shoal._errors import InputError
from shoal.pipeline.isolation.protocol import CURRENT, RECORD, ProgressMarker
from shoal.pipeline.store import item_folders
from shoal.pipeline.store.item_folders import STATE, UnitFolders
from shoal.pipeline.tracing import hooks, states
from shoal.pipeline.tracing.journal import Journal
from shoal.pipeline.tracing.tracer import ChunkTracer
from shoal.pipeline.worker.step_timer import StepTimer

_thread = threading.local()


def item_folder() -> Path:
    """Return a folder in which the running item can keep its own state, such as a fit's.

    It is empty at first, and has what the item left there when that runs again: after a retry, a
    lost job or a walltime, and with a checkpoint also in a later run. It is removed when the item
    is done or stale. An item may be stopped at any moment, so write a new file and rename it.

    Keep in it all that the rest of the call depends on, such as the state of `rng`. Call this on
    the item's own thread. Earlier steps of the same stage run again in each attempt, and must give
    the same value: seed them, or put `saved()` after them.

    The folder is emptied if a file or variable that the item had read changes between runs. It lies
    under `shoal-item-folders` in the checkpoint, or else in `store` or `shoal.state-folder`,
    whichever the worker can see. Under `dask.compute` and in `Failure.replay` it lasts for one
    attempt. Tasks of your own Dask graph have none.
    """
    folders: CallFolders | None = getattr(_thread, "folders", None)
    if folders is None:
        raise _not_an_item()
    with hooks.unheard():
        return folders.current()


class InputsChanged(BaseException):
    """An earlier call may have changed a shared input, so this one must begin again."""


@contextmanager
def outside_items() -> Iterator[None]:
    """What a job inside an item runs besides its own items must not get the outer one's folder."""
    outer, _thread.folders = getattr(_thread, "folders", None), None
    try:
        yield
    finally:
        _thread.folders = outer


class CallFolders:
    """Those of one call, in a `with` block. They last no longer, as where no run would resume."""

    #: Which of a stage's fused functions is running, and what it was given if it is not the first.
    step, step_input = 0, None
    #: Times those functions. This one is never on.
    timer = StepTimer(1)
    _cleanup: ExitStack | None = None
    _temporary: Path | None = None

    def __enter__(self) -> Self:
        self._outer, _thread.folders = getattr(_thread, "folders", None), self
        return self

    def __exit__(self, *error: object) -> None:
        _thread.folders = self._outer
        if self._cleanup:
            self._cleanup.close()

    def current(self) -> Path:
        return self._temporary_folder(self.step)

    def _temporary_folder(self, *call: int) -> Path:
        if self._temporary is None:
            self._temporary = Path(self._until_the_end(tempfile.TemporaryDirectory()))
        name = "-".join(map(str, call))
        return item_folders.make(Path(item_folders.Root.inside(self._temporary).path, name), 0o700)

    def _until_the_end(self, context: Any) -> Any:
        self._cleanup = self._cleanup or ExitStack()
        return self._cleanup.enter_context(context)


class ChunkFolders(CallFolders):
    """Without `folders`, the units are tasks of the user's graph, which Dask fuses at will."""

    def __init__(
        self,
        marker: ProgressMarker,
        folders: UnitFolders | None,
        positions: Sequence[int],
        tracer: ChunkTracer | None,
        timer: StepTimer,
    ) -> None:
        self.marker, self._folders, self._positions = marker, folders, positions
        self._tracer, self.timer = tracer, timer
        #: Tells whether the running call may have got inputs that an earlier one has changed.
        self.may_be_spoilt: Callable[[], bool] = bool
        self._call: tuple[int, ...] = ()
        self._unit, self._folder, self._mode = Path(), Path(), 0
        self._journal: Journal | None = None

    def current(self) -> Path:
        offset, record = int(self.marker[CURRENT]), int(self.marker[RECORD])
        if offset < 0 or self._folders is None:
            raise _not_an_item()
        if (call := (offset, record, self.step)) == self._call:
            return item_folders.make(self._folder, self._mode)
        if self.may_be_spoilt():
            raise InputsChanged
        if self._folders.roots is None:
            return self._temporary_folder(*call)
        if self._call[:1] != (offset,):
            self._open(self._folders, offset)
        self._call, self._folder = call, self._unit / STATE / f"{self.step}-{record}"
        item_folders.make(self._folder, self._mode)
        if self.step:
            self._refuse_another_input()
        return self._folder

    def __exit__(self, *error: object) -> None:
        self.may_be_spoilt = bool  # A cycle would keep the chunk's inputs until a collection.
        super().__exit__(*error)

    def end_unit(self) -> None:
        if self._journal:
            with hooks.unheard():
                self._journal.close()
            self._journal, self._call = None, ()

    def _open(self, folders: UnitFolders, offset: int) -> None:
        if (found := folders.find(self._positions, offset)) is None:
            raise InputError(
                f"item_folder() needs a folder that {socket.gethostname()} shares with the driver. "
                "Name one with store=."
            )
        self._unit, self._mode = found
        if self._tracer:
            self._journal = Journal(self._unit)
            if change := self._journal.change_before(folders.run):
                cause = f"{states.describe(change)} has changed"
                print(f"An item's folder is emptied, since {cause}.", file=sys.stderr)
                item_folders.remove(self._unit)
                self._journal = Journal(self._unit)
            item_folders.make(self._unit, self._mode)
            self._tracer.keep_journal(self._journal, folders.run, offset)

    def _refuse_another_input(self) -> None:
        """The earlier steps run again in each attempt, and might not give what they gave."""
        from shoal.pipeline.digest.digester import Digester
        from shoal.pipeline.digest.forms import Unidentifiable

        with suppress(Unidentifiable, RecursionError):
            digest = Digester().digest(self.step_input)
            if item_folders.replaces_note(self._unit / f"input-{self._folder.name}", digest):
                item_folders.remove(self._folder)
                self._call = ()
                raise InputError(
                    "This step's input is not the one that its item_folder() was made from, so "
                    "that was emptied. Give the earlier steps a seed, or put .saved() after them."
                )


def _not_an_item() -> InputError:
    return InputError(
        "item_folder() is for the function that a job calls on each item. Call it there, and not "
        "in setup(), another thread, a task of your own Dask graph, or outside a run."
    )
