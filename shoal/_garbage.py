"""Pausing Python's garbage collector while we make many objects, and handing back free memory."""

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_owner = threading.Lock()


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that leaves few cycles. The first thread in ends the pause, so none lasts long."""
    if not gc.isenabled() or not _owner.acquire(blocking=False):
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        _owner.release()


def release_freed() -> None:
    """Hand freed memory back after a large step: glibc keeps it, thread by thread."""
    import ctypes

    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _resume_in_child() -> None:
    if _owner.locked():
        gc.enable()


os.register_at_fork(after_in_child=_resume_in_child)
