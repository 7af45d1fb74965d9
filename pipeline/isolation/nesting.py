"""Whether this code is itself running inside an item, where a new job must run serially."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

in_child = False
_thread = threading.local()


@contextmanager
def running_items() -> Iterator[None]:
    before, _thread.inside = getattr(_thread, "inside", False), True
    try:
        yield
    finally:
        _thread.inside = before


def inside_item() -> bool:
    return in_child or getattr(_thread, "inside", False)
