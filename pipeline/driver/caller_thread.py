"""Calls that the run loop leaves to the caller's thread.

The loop must never be held up by users' code, and some of that code only works on the thread that
made it: a database cursor as the items, or a debugger in an item under "sync".
"""

import queue
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from shoal.cluster.schedulers import fulfil


class CallerThreadQueue:
    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._calls.put((future, function, arguments))
        return future

    def close(self) -> None:
        self._calls.put(None)

    def serve(self) -> None:
        """Make the calls on this thread, until `close`."""
        while call := self._calls.get():
            fulfil(*call)
            del call
