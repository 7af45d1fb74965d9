"""`concurrent.futures`' interface to the run loop."""

import concurrent.futures
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Future
from dataclasses import replace
from typing import Any, TypeVar

from shoal._errors import whole_number
from shoal._imported import is_a
from shoal.pipeline.calls.failures import error_of
from shoal.pipeline.calls.initializer import Initializer
from shoal.pipeline.calls.items import Common
from shoal.pipeline.calls.pool import CallPool
from shoal.pipeline.calls.queue import make_queued_call
from shoal.pipeline.calls.request import Arguments, Calls
from shoal.pipeline.calls.settings import kind_of
from shoal.pipeline.driver.options import CallRules, Options
from shoal.pipeline.errors import Failure
from shoal.pipeline.isolation.grants import ChildRules
from shoal.pipeline.serialize.shared_value import LARGE_BYTES, size_of
from shoal.pipeline.steps import check_callable
from shoal.pipeline.worker.copying.copies import IMMUTABLE, are_immutable, copy_of, is_flat

T = TypeVar("T")

_SMALL_BYTES = 1 << 14


class Executor(concurrent.futures.Executor):
    """A `concurrent.futures.Executor` whose calls run where `shoal.connect` says.

    A call that crashes or passes its `timeout` fails its own future, and the others go on.

    Parameters
    ----------
    max_workers
        The most calls at once. By default, one for each core, or all that the connection offers.
    initializer, initargs
        A function that each process calls before its first call, and its arguments.
    **options
        Those of `Job.compute`, such as `checkpoint`, `timeout` and `retries`.

    Notes
    -----
    Calls see the working folder, environment variables and settings as they were at the first call.
    Do not change an argument, or a variable that the function uses, until its call is done. Only
    the global variables that `initializer` uses are sure to last from call to call.

    A checkpoint is in use from the first call until `shutdown`. The dashboard lists the first 1,000
    failures.

    Examples
    --------
    >>> with Executor(scheduler="threads") as executor:
    ...     executor.submit(pow, 2, 5).result(), list(executor.map(abs, [-1, 2]))
    (32, [1, 2])
    """

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        initializer: Callable[..., Any] | None = None,
        initargs: Iterable[Any] = (),
        **options: Any,
    ) -> None:
        if max_workers is not None:
            whole_number("max_workers", max_workers, 1)
        self._initializer = None if initializer is None else Initializer(initializer, initargs)
        self._options = Options.checked({"progress": False, "errors": "collect", **options})
        self._max_workers = max_workers  # By this name, Dask and others size their work.
        self._is_here = kind_of(self._options.scheduler) in ("sync", "threads")
        self._pool: CallPool | None = None
        self._lock, self._is_shut_down = threading.RLock(), False

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Start `fn(*args, **kwargs)`. Its future can be cancelled until a worker takes it."""
        if not self._is_here:
            args = tuple(map(_as_given, args))
            kwargs = {name: _as_given(value) for name, value in kwargs.items()}
        self._add(submitted := _Submitted(fn, [args], kwargs))
        return submitted.future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[T]:
        """Start `fn` for each of the zipped items, and return its results in order.

        `timeout` is for all of them. `chunksize` is not needed, since chunks size themselves.
        """
        whole_number("chunksize", chunksize, 1)
        deadline = None if timeout is None else time.monotonic() + timeout
        columns = [x if self._is_here else _each_as_given(x) for x in iterables]
        self._add(mapped := _Mapped(fn, list(zip(*columns, strict=False)), {}))
        return mapped.results(deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls, and end the run when those that are left have been made."""
        with self._lock:
            self._is_shut_down, pool = True, self._pool
        if pool is None:
            return
        for calls in pool.queue.waiting() if cancel_futures else ():
            calls.cancel()  # type: ignore[attr-defined]
        if sys.exc_info()[0] is KeyboardInterrupt:  # Ctrl-C does not reach our processes.
            pool.run.__exit__(KeyboardInterrupt)
        pool.queue.close()
        if wait:
            pool.join()

    def _add(self, calls: Calls) -> None:
        check_callable("fn", calls.function)
        with self._lock:
            if self._is_shut_down or (self._pool and self._pool.queue.is_closed):
                raise RuntimeError("cannot schedule new futures after shutdown")
            pool = self._pool = self._pool or self._start()
            if pool.error:
                raise BrokenExecutor(str(pool.error)) from pool.error
            pool.queue.moment += 1
            if pool.queue.unfinished < (self._max_workers or 1):
                calls.are_wanted()  # A worker is free, so it is as good as running.
            if calls.rows:
                pool.add(calls)

    def _start(self) -> CallPool:
        """This waits for the first call, so that workers get the script's state as it is then."""
        token = self._initializer.seal() if self._initializer and not self._is_here else ""
        children = ChildRules(initializer=token)
        rules = CallRules(children=children, workers=self._max_workers, is_prompt=True)
        options = replace(self._options, calls=rules)
        pool = CallPool(_make_call, "executor", options, self._initializer, LARGE_BYTES)
        weakref.finalize(self, pool.queue.close).atexit = False
        return pool


def _make_call(item: Arguments, /, **shared: Any) -> Any:
    if item[-1] is not None:  # As from a process pool, a call gets arguments that it may change.
        used = {x.name for x in (*item, *item[-1].values()) if type(x) is Common}
        shared |= {name: copy_of(shared[name]) for name in used}
    return make_queued_call(item, **shared)


def _as_given(value: Any) -> Any:
    """Copy a small list, dict or array, which a loop may fill again for its next call."""
    if type(value) in IMMUTABLE or size_of(value, 0) > _SMALL_BYTES:
        return value
    return copy_of(value) if is_flat(value) or is_a(value, "numpy", "ndarray") else value


def _each_as_given(values: Iterable[Any]) -> Iterable[Any]:
    is_fixed = type(values) in (range, list, tuple) and are_immutable(values)
    return values if is_fixed else map(_as_given, values)


class _Submitted(Calls):
    def __init__(self, *call: Any) -> None:
        super().__init__(*call)
        self.future: Future[Any] = Future()
        self._lock = threading.Lock()
        self._is_wanted: bool | None = None

    def are_wanted(self) -> bool:
        with self._lock:  # The future may be told only once.
            if self._is_wanted is None:
                self._is_wanted = self.future.set_running_or_notify_cancel()
        return self._is_wanted

    def cancel(self) -> None:
        if self.future.cancel():
            self.are_wanted()

    def finish(self, offset: int, results: list[Any]) -> None:
        if type(result := results[0]) is Failure:
            self.future.set_exception(error_of(result))
        else:
            self.future.set_result(result)

    def fail(self, error: BaseException) -> None:
        if self.are_wanted():
            self.future.set_exception(error)


class _Mapped(Calls):
    """A future for each would take longer than a quick call does."""

    is_one_of_many = True

    def __init__(self, *calls: Any) -> None:
        super().__init__(*calls)
        self._changed = threading.Condition()
        self._results: dict[int, list[Any]] = {}
        #: Why the calls that have not started never will.
        self._error: BaseException | None = None
        self._is_broken = False

    def are_wanted(self) -> bool:
        return self._error is None

    def cancel(self) -> None:
        with self._changed:
            self._error = self._error or CancelledError()
            self._changed.notify_all()

    def finish(self, offset: int, results: list[Any]) -> None:
        with self._changed:
            self._results[offset] = results
            self._changed.notify_all()

    def fail(self, error: BaseException) -> None:
        with self._changed:
            self._error, self._is_broken = error, True
            self._changed.notify_all()

    def results(self, deadline: float | None) -> Iterator[Any]:
        offset = 0
        try:
            while offset < len(self.rows):
                results = self._wait_for(offset, deadline)
                offset += len(results)
                results.reverse()  # So that each is let go as it is given.
                while results:
                    if type(results[-1]) is Failure:
                        raise error_of(results[-1])
                    yield results.pop()
        finally:
            self.cancel()

    def _wait_for(self, offset: int, deadline: float | None) -> list[Any]:
        def is_settled() -> bool:
            is_lost = self._is_broken or (self._error is not None and offset >= self.drawn)
            return offset in self._results or is_lost

        with self._changed:
            if not self._changed.wait_for(is_settled, deadline and deadline - time.monotonic()):
                raise TimeoutError
            if offset not in self._results and self._error:
                raise self._error
            return self._results.pop(offset)
