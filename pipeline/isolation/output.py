"""Items' prints, logs and warnings: caught in the child, and repeated in the driver."""

import io
import logging
import sys
import threading
import warnings
from collections.abc import Callable
from typing import Any, TextIO

from shoal.pipeline.isolation.output_tail import show_unfinished
from shoal.pipeline.isolation.protocol import CapturedOutput, ProgressMarker, place_of

Send = Callable[[CapturedOutput], None]
Say = Callable[[str, str, Any], None]


class _Lines(io.TextIOBase):
    """Passes on each line as it ends, so that it outlives a crash in the next statement."""

    encoding = "utf-8"

    def __init__(self, kind: str, real: TextIO, marker: ProgressMarker, send: Send) -> None:
        self._kind, self._marker, self._send = kind, marker, send
        self._pending, self._place = "", place_of(marker)
        self._lock = threading.RLock()
        self.buffer, self.name, self._real = real.buffer, real.name, real

    def write(self, text: str) -> int:
        with self._lock:
            if (place := place_of(self._marker)) != self._place:
                self.flush()
                self._place = place
            self._pending += text
            if "\n" in text or "\r" in text:
                self.flush()
            else:
                show_unfinished(self._marker, self._kind, place[1], self._pending)
        return len(text)

    def flush(self) -> None:
        with self._lock:
            text, self._pending = self._pending, ""
            if text:
                show_unfinished(self._marker, self._kind, 0, "")
                self._send(CapturedOutput(self._kind, text, *self._place))

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._real.fileno()

    def reconfigure(self, **settings: Any) -> None:
        self._real.reconfigure(**settings)  # type: ignore[attr-defined]


class _Records(logging.Handler):
    def __init__(self, say: Say) -> None:
        super().__init__()
        self._say = say

    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = self.format(record)
        except Exception:
            self.handleError(record)
            return
        plain = {k: v for k, v in vars(record).items() if isinstance(v, str | int | float)}
        self._say("log", text + "\n", {**plain, "msg": record.message, "args": None})


def intercept(marker: ProgressMarker, send: Send) -> Callable[[], None]:
    """Send this process's Python-level output to `send`. Return a function that undoes that."""

    def say(kind: str, text: str, details: Any) -> None:
        send(CapturedOutput(kind, text, *place_of(marker), details))

    handler, originals = _Records(say), (sys.stdout, sys.stderr, warnings.showwarning)

    def show_warning(message: Any, category: Any, filename: str, lineno: int, *_: Any) -> None:
        kinds = [(kind.__module__, kind.__qualname__) for kind in category.__mro__]
        text = f"{filename}:{lineno}: {category.__name__}: {message}\n"
        say("warning", text, (str(message), kinds, filename, lineno))

    def undo() -> None:
        sys.stdout, sys.stderr, warnings.showwarning = originals
        logging.root.removeHandler(handler)

    sys.stdout = _Lines("stdout", sys.stdout, marker, send)
    sys.stderr = _Lines("stderr", sys.stderr, marker, send)
    warnings.showwarning = show_warning  # type: ignore[assignment]
    logging.root.addHandler(handler)
    return undo


def repeat(captured: CapturedOutput, warned: dict[Any, Any]) -> None:
    """Print, log or warn here what an item said elsewhere. `warned` holds back repeats."""
    if captured.kind == "log":
        record = logging.makeLogRecord(captured.details)
        logger = logging.getLogger(record.name)
        if logger.isEnabledFor(record.levelno):
            logger.handle(record)
    elif captured.kind == "warning":
        message, kinds, filename, lineno = captured.details
        try:
            warnings.warn_explicit(message, _known_kind(kinds), filename, lineno, registry=warned)
        except Warning:  # A filter made it an error, too late to fail the item.
            sys.stderr.write(captured.text)
    else:
        stream = sys.stdout if captured.kind == "stdout" else sys.stderr
        stream.write(captured.text)
        stream.flush()


def _known_kind(kinds: list[tuple[str, str]]) -> type[Warning]:
    """Return the warning's class, or the nearest of its bases that this process has loaded."""
    for module, name in kinds:
        kind = getattr(sys.modules.get(module), name, None)
        if isinstance(kind, type) and issubclass(kind, Warning):
            return kind
    return UserWarning
