"""Hearing of the files and variables that users' code touches, and telling its log.

Python's audit events cover `open` and all that is built on it. `os.stat`, `os.environ` and native
readers raise none, so they are wrapped for as long as anything is recorded.
"""

import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from shoal.pipeline.isolation import nesting
from shoal.pipeline.tracing import events, native_readers
from shoal.pipeline.tracing.access_log import AccessLog
from shoal.pipeline.tracing.events import Access

_log: ContextVar[AccessLog | None] = ContextVar("access_log", default=None)
_active: list[AccessLog] = []
_items_threads: "weakref.WeakKeyDictionary[threading.Thread, AccessLog]" = (
    weakref.WeakKeyDictionary()
)
_thread = threading.local()
_lock = threading.Lock()


@contextmanager
def recording(log: AccessLog, namespaces: Iterable[dict[str, Any]] = ()) -> Iterator[None]:
    """Tell `log` what this thread does. `namespaces` may hold readers under other names."""
    with _lock:
        _listen()
        _active.append(log)
        _wrappers.apply(namespaces)
        _intercept(_Environ, _start)
    token = _log.set(log)
    try:
        yield
    finally:
        _log.reset(token)
        with _lock:
            _active.remove(log)
            if not _active:
                _wrappers.remove()
                _intercept(os._Environ, _start_plainly)


@contextmanager
def unheard() -> Iterator[None]:
    """Tell no log what this thread does, which is our own work in the middle of a unit."""
    _thread.is_telling = True
    try:
        yield
    finally:
        _thread.is_telling = False


def _intercept(environ: Any, start: Any) -> None:
    os.environ.__class__, threading.Thread.start = environ, start  # type: ignore[method-assign]


def current() -> AccessLog | None:
    """Return the log of the code that this thread is running."""
    return _log.get()


@functools.cache
def _listen() -> None:
    sys.addaudithook(_audit)  # It cannot be removed.


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in events.HANDLERS and _active:
        _tell(events.HANDLERS[event], *arguments)


def _tell(handler: Callable[..., object], *arguments: Any) -> None:
    """Call a handler for each log that this thread works for."""
    if getattr(_thread, "is_telling", False):
        return
    own = _log.get() or _items_threads.get(threading.current_thread())
    if own is None and not nesting.in_child:
        return
    # A pool of threads may outlive the item that started it, and work for any other.
    recorders = [own] if own in _active and not nesting.in_child else list(_active)
    frame = sys._getframe(2)
    if frame.f_globals is vars(native_readers):  # A wrapper stands for its caller.
        frame = frame.f_back or frame
    _thread.is_telling = True
    try:
        for log in filter(None, recorders):
            with suppress(OSError, TypeError, ValueError):  # The call itself will raise.
                handler(Access(log, frame), *arguments)
    finally:
        _thread.is_telling = False


_start_plainly = threading.Thread.start


def _start(thread: threading.Thread) -> None:
    _tell(lambda access: _items_threads.setdefault(thread, access.log))
    _start_plainly(thread)


class _Environ(os._Environ):
    def __getitem__(self, name: Any) -> Any:
        caller = sys._getframe(1)
        in_bulk = getattr(_thread, "copying_at", None) == (id(caller), caller.f_lasti)
        _tell(events.on_variable, name, in_bulk)
        return super().__getitem__(name)

    def keys(self) -> Any:
        """`{**os.environ}` goes on to look up every one, and depends on none in particular."""
        caller = sys._getframe(1)
        _thread.copying_at = id(caller), caller.f_lasti
        return super().keys()


def _hear_reader(file: Any, use: str) -> None:
    _tell(events.on_reader, file, use)


_wrappers = native_readers.Wrappers(_hear_reader)
