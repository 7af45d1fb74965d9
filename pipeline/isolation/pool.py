"""This process's children. A thread borrows one for a chunk, so each busy thread has one.

They are not tied to threads, so they outlive Dask's.
"""

import atexit
import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from shoal.pipeline.environment.driver import DriverEnvironment
from shoal.pipeline.environment.variables import EnvironmentVariables
from shoal.pipeline.isolation.grants import Grant
from shoal.pipeline.isolation.protocol import Forget
from shoal.pipeline.isolation.supervisor import Child

_EXIT_SECONDS = 2


class Pool:
    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.Lock()
        #: Each with the time at which it is to end.
        self._idle: dict[Child, float] = {}
        self._busy: set[Child] = set()
        self._memory: dict[Child, int] = {}
        self._live_programs: set[str] = set()
        self._ended_programs: deque[str] = deque()
        self._sweeper: threading.Thread | None = None

    @contextmanager
    def borrow(
        self, program: str, driver: DriverEnvironment, grant: Grant, *, fresh: bool
    ) -> Iterator[Child]:
        """Lend an idle child, or a new one. `fresh` asks for one that has run nothing."""
        with self._lock:
            self._live_programs.add(program)
            child = self._take(program, grant)
        try:
            if child and (fresh or not child.alive or _is_outdated(child, driver)):
                child.ask_to_exit()
                child.kill(_EXIT_SECONDS)
                child = None
            child = child or Child(grant, driver.environment)
            self._busy.add(child)
            yield child
        finally:
            with self._lock:
                if child:
                    self._take_back(child)

    def start_ahead(self, count: int) -> None:
        """Start children for a run that is about to come."""
        with self._lock:
            for _ in range(count):
                self._take_back(Child(Grant(), EnvironmentVariables.capture(whole=True)))

    def pids(self) -> list[int]:
        with self._lock:
            return [child.pid for child in (*self._idle, *self._busy)]

    def forget(self, program: str) -> None:
        """Free a program and its inputs in every child. Safe to call from a finalizer."""
        self._ended_programs.append(program)
        if self._lock.acquire(blocking=False):  # Otherwise the sweeper sees to it.
            try:
                self._release_programs()
            finally:
                self._lock.release()

    def out_of_memory(self, child: Child, limit: int) -> str:
        """Say why `child` must end, if it is the largest and all together near `limit`."""
        used = child.private_bytes()
        with self._lock:
            self._memory[child] = used
            total, largest = sum(self._memory.values()), max(self._memory.values())
        if total < 0.95 * limit or used < largest:
            return ""
        return (
            f"out of memory: it held {used / 1e6:,.0f} MB, of {limit / 1e6:,.0f} MB for all items"
        )

    def end_idle(self, *, only_overdue: bool = False) -> None:
        with self._lock:
            now = time.monotonic()
            ending = [x for x, until in self._idle.items() if now >= until or not only_overdue]
            for child in ending:
                del self._idle[child]
                child.ask_to_exit()
        for child in ending:
            child.kill(0 if child.fresh else now + _EXIT_SECONDS - time.monotonic())

    def _take(self, program: str, grant: Grant) -> Child | None:
        fitting = [child for child in reversed(self._idle) if child.grant == grant]
        child = next((x for x in fitting if program in x.programs), fitting[0] if fitting else None)
        if child:
            del self._idle[child]
        return child

    def _take_back(self, child: Child) -> None:
        self._busy.discard(child)
        self._memory.pop(child, None)
        if not child.closed:
            self._idle[child] = time.monotonic() + child.grant.rules.idle_seconds
            self._release_programs()
            if self._sweeper is None:
                self._sweeper = threading.Thread(target=self._sweep, daemon=True)
                self._sweeper.start()

    def _release_programs(self) -> None:
        while self._ended_programs:
            self._live_programs.discard(self._ended_programs.popleft())
        for child in self._idle:
            if ended := child.programs - self._live_programs:
                child.programs -= ended
                child.tell(Forget(list(ended)))

    def _sweep(self) -> None:
        while True:
            time.sleep(1)
            with self._lock:
                self._release_programs()
            self.end_idle(only_overdue=True)


def _is_outdated(child: Child, driver: DriverEnvironment) -> bool:
    """One that imported a module which the driver has since reloaded would run the old code."""
    return child.hash_seed != driver.environment.hash_seed or any(
        child.modules_ever.get(name, source) != source for name, source in driver.modules.items()
    )


children = Pool()
atexit.register(children.end_idle)
os.register_at_fork(after_in_child=children._reset)
