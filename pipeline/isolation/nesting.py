"""Whether this code is itself running inside an item, where a new job must run serially."""

import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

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


def joblib_loops_on(backend: str) -> AbstractContextManager[Any]:
    """Keep joblib from starting processes of its own. An item with several cores gets threads."""
    joblib: Any = sys.modules.get("joblib")
    if not (backend and hasattr(joblib, "parallel_config")):
        return nullcontext()
    has_cores = in_child and joblib.cpu_count() > 1
    return joblib.parallel_config("threading" if has_cores else backend, nesting_level=1)
