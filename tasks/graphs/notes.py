"""What a reader tells the user of its choices. A task keeps its notes, for the driver to tell."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from shoal.pipeline.io.options import ReadingWarning

# `warnings.catch_warnings` would also catch those of other threads.
_kept: ContextVar[list[str] | None] = ContextVar("notes", default=None)


def note(message: str) -> None:
    if (kept := _kept.get()) is None:
        warnings.warn(message, ReadingWarning, stacklevel=2)
    else:
        kept.append(message)


@contextmanager
def kept_notes() -> Iterator[list[str]]:
    """Collect this thread's notes, and tell none."""
    token = _kept.set(kept := list[str]())
    try:
        yield kept
    finally:
        _kept.reset(token)
