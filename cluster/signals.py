"""Ending tidily on SIGTERM and on a closed terminal, which by default skip all clean-up."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_ENDINGS = (signal.SIGTERM, signal.SIGHUP)


@contextmanager
def exiting_on_signals() -> Iterator[None]:
    """Turn those signals into `SystemExit`, unless the program has made its own arrangements."""
    owner, exiting = os.getpid(), False

    def leave(number: int, _: Any) -> None:
        nonlocal exiting
        if os.getpid() != owner:  # A fork has nothing of ours to tidy.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        elif not exiting:  # A second signal must not break off the tidying.
            exiting = True
            raise SystemExit(128 + number)

    for number in _ENDINGS if _may_set_handlers() else ():
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, leave)
    try:
        yield
    finally:
        for number in _ENDINGS if _may_set_handlers() else ():
            if signal.getsignal(number) is leave:
                signal.signal(number, signal.SIG_DFL)


def _may_set_handlers() -> bool:
    return threading.current_thread() is threading.main_thread()
