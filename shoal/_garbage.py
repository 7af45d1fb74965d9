"""Keeping Python's garbage collector from walking millions of objects while we make them."""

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


def _resume_in_child() -> None:
    if _owner.locked():
        gc.enable()


os.register_at_fork(after_in_child=_resume_in_child)
