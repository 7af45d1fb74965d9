"""Ending tidily on SIGTERM and on a closed terminal, which by default skip all clean-up."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_ENDINGS = (signal.SIGTERM, signal.SIGHUP)


@contextmanager
def exiting_on_signals() -> Iterator[None]:
    """Turn those signals into `SystemExit`, unless the program has made its own arrangements."""
    owner, earlier_hook = os.getpid(), sys.unraisablehook
    exiting: SystemExit | None = None

    def leave(number: int, _: Any) -> None:
        nonlocal exiting
        if os.getpid() != owner:  # A fork has nothing of ours to tidy.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        elif not exiting:  # A second signal must not break off the tidying.
            exiting = SystemExit(128 + number)
            raise exiting

    def leave_again(unraisable: Any) -> None:
        """Python drops what is raised in a finalizer, where a signal may happen to land."""
        nonlocal exiting
        if exiting is None or unraisable.exc_value is not exiting:
            earlier_hook(unraisable)
            return
        number, exiting = exiting.args[0] - 128, None
        threading.Timer(0.1, signal.pthread_kill, (threading.main_thread().ident, number)).start()

    for number in _ENDINGS if _may_set_handlers() else ():
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, leave)
    sys.unraisablehook = leave_again
    try:
        yield
    finally:
        if sys.unraisablehook is leave_again:
            sys.unraisablehook = earlier_hook
        for number in _ENDINGS if _may_set_handlers() else ():
            if signal.getsignal(number) is leave:
                signal.signal(number, signal.SIG_DFL)


def _may_set_handlers() -> bool:
    return threading.current_thread() is threading.main_thread()
