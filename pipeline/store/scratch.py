"""A store that lasts as long as its run. What a killed driver leaves, the next run removes."""

import os
import re
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import dask.config

from shoal.cluster.scratch_folder import scratch_folder
from shoal.pipeline.io.lease import is_running, this_machine
from shoal.pipeline.io.urls import file_system
from shoal.pipeline.store.segments import Store

_NAME = re.compile(r"shoal-scratch-([0-9a-f]{12})-(\d+)-\w+")
_MARKER = "driver"
# A driver on another machine shows that it lives by writing its marker again.
_BEAT_SECONDS, _SILENT_SECONDS = 60, 900


def temporary_folder() -> str:
    return os.path.abspath(dask.config.get("temporary-directory", None) or tempfile.gettempdir())


def scratch_prefix() -> str:
    """Begin the name of a folder that `remove_abandoned` takes once this process is dead."""
    return f"shoal-scratch-{this_machine()}-{os.getpid()}-"


@contextmanager
def scratch_store(inside: str) -> Iterator[Store]:
    """Yield a private store in a folder or below a URL."""
    remove_abandoned(inside)
    prefix, ended = scratch_prefix(), threading.Event()
    with ExitStack() as cleanup:
        if Store(inside).is_folder:
            store = Store(str(cleanup.enter_context(scratch_folder(inside, prefix))), _MARKER)
        else:
            store = Store(f"{inside}/{prefix}{os.urandom(4).hex()}", _MARKER)
            cleanup.callback(_remove, store)
        store.write(_MARKER, b"")
        threading.Thread(target=_beat, args=(store, ended), daemon=True).start()
        cleanup.callback(ended.set)
        yield store


def remove_abandoned(inside: str) -> None:
    for name in Store(inside).names():
        if match := _NAME.fullmatch(name):
            store = Store(f"{inside}/{name}")
            with suppress(OSError):
                is_ours = not store.is_folder or os.lstat(store.url).st_uid == os.geteuid()
                if is_ours and not _has_driver(store, match[1], int(match[2])):
                    _remove(store)


def _has_driver(store: Store, machine: str, pid: int) -> bool:
    # In a bucket the marker comes first, so this was written by a task that outlived its run.
    if not store.is_folder and _MARKER not in store.names():
        return False
    if machine == this_machine():
        return is_running(pid)
    system, path = file_system(store.path_of(_MARKER))
    return bool(time.time() - system.modified(path).timestamp() < _SILENT_SECONDS)


def _beat(store: Store, ended: threading.Event) -> None:
    while not ended.wait(_BEAT_SECONDS):
        with suppress(Exception):  # The next beat may get through.
            store.write(_MARKER, b".")


def _remove(store: Store) -> None:
    if store.is_folder:
        shutil.rmtree(store.url, ignore_errors=True)
        return
    system, path = file_system(store.url)
    with suppress(OSError):
        system.invalidate_cache()
        system.rm(path, recursive=True)
