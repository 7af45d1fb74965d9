"""dask-jobqueue, imported without its side effect.

Its import sets a handler that turns Ctrl-C into a silent exit with status 0, and so also fails on
any thread but the main one.
"""

import signal
from importlib import import_module
from typing import Any

_set_handler = signal.signal
signal.signal = lambda *_: None
try:
    BaseJob: Any = import_module("dask_jobqueue.core").Job
finally:
    signal.signal = _set_handler


def job_class(system: str, name: str) -> Any:
    return getattr(import_module(f"dask_jobqueue.{system}"), name)
