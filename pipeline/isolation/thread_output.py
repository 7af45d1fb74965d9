"""Overhearing what items print on this process's own threads.

A stream's `write` is wrapped and the stream stays, since others swap and restore `sys.stdout`.

Native output cannot be told from the rest of the process's, so it is not heard.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class _Listener(threading.local):
    hear: Callable[[str], None] | None = None


class _Tap:
    """Stands as a stream's `write` for as long as any thread listens."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._write, self.listeners = stream, stream.write, 0

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        # One stream may pass the text on to the other.
        hear, _listener.hear = _listener.hear, None
        try:
            if hear and arguments and isinstance(arguments[0], str):
                hear(arguments[0])
            return self._write(*arguments, **options)
        finally:
            _listener.hear = hear

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._stream, "write")


_listener = _Listener()
_lock = threading.RLock()


@contextmanager
def overheard(hear: Callable[[str], None]) -> Iterator[None]:
    """Also give `hear` what this thread writes to `sys.stdout` and `sys.stderr`."""
    before, _listener.hear = _listener.hear, hear
    try:
        with _tapped(sys.stdout), _tapped(sys.stderr):
            yield
    finally:
        _listener.hear = before


@contextmanager
def _tapped(stream: Any) -> Iterator[None]:
    attributes = getattr(stream, "__dict__", None)
    is_proxy = stream.__class__ is not type(stream)  # Its attributes are another stream's.
    if is_proxy or not (isinstance(attributes, dict) and hasattr(type(stream), "write")):
        yield
        return
    with _lock:
        tap = attributes.setdefault("write", _Tap(stream))
        if is_ours := isinstance(tap, _Tap):
            tap.listeners += 1
    try:
        yield
    finally:
        with _lock:
            if is_ours:
                tap.listeners -= 1
                if not tap.listeners and attributes.get("write") is tap:
                    del attributes["write"]


def _unlock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_unlock)
