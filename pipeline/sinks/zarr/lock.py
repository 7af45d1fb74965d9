"""One run at a time in a store.

A run's tasks share a lock while they write, and a new run needs it alone to begin. The driver holds
nothing, so a failed run in a notebook keeps nobody out. Where the lock does not reach, as between
machines or blocks, the new run replaces the store's token, and the old one stops when it sees that.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from shoal._errors import InputError
from shoal._locks import Busy, FileLock
from shoal.pipeline.sinks.folder import StoreFolder

#: Holds what is ours, and no part of the Zarr store.
STAGING = ".shoal"
#: The record of unfinished work. A finished transform has it as the root's attribute "shoal".
RECORD = f"{STAGING}/work.json"
#: Holds the receipts of a transform's blocks.
DONE = f"{STAGING}/done"


@dataclass(frozen=True)
class OutputLocation:
    """Where one run writes."""

    #: The store's own folder, or one beside it while that holds an older store.
    folder: StoreFolder
    target: StoreFolder
    #: New whenever blocks may need writing, so that a checkpoint does not take them for written.
    token: str
    #: The digest of a finished store's samples.
    samples: str = ""

    def _digest_form(self) -> tuple[Any, ...]:
        """A checkpoint's receipts still hold once their store is finished."""
        return self.folder, self.target, self.token

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keep a new run from starting meanwhile."""
        with _lock(self.target, shared=True):
            self.check()
            yield

    def write(self, name: str, content: Any) -> None:
        self.check()
        self.folder.write(name, content)

    def is_current(self) -> bool:
        record = self.folder.read_json(RECORD)
        return isinstance(record, dict) and record.get("token") == self.token

    def check(self) -> None:
        if not self.is_current():
            raise InputError(
                f"{self.target.url} is no longer this run's: another has taken it over, or it was "
                "deleted, or a worker does not see the same storage as the driver."
            )


def exclusive_lock(target: StoreFolder) -> AbstractContextManager[Any]:
    """Have a store to oneself, or refuse."""
    if target.is_local:
        os.makedirs(target.url, exist_ok=True)
    return _lock(target, timeout=0)


def _lock(target: StoreFolder, **options: Any) -> AbstractContextManager[Any]:
    if not target.is_local:
        return nullcontext()
    try:
        # The folder itself, since a lock file could not be deleted safely from a finished store.
        return FileLock(target.url, flags=os.O_RDONLY, **options)
    except Busy:
        raise InputError(
            f"Another run is writing {target.url}. Wait for it to end, or store elsewhere."
        ) from None
    except OSError:  # Checking the token then tells what has become of the folder.
        return nullcontext()
