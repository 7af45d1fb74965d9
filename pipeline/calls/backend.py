"""joblib's backend "shoal", through which a library's own loops reach the run loop."""

import math
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import joblib
from joblib.parallel import AutoBatchingMixin, FallbackToBackend, SequentialBackend

from shoal.cluster.connect import current_workers
from shoal.pipeline.calls import scikit_learn
from shoal.pipeline.calls.failures import error_of
from shoal.pipeline.calls.global_seed import GlobalSeed
from shoal.pipeline.calls.pool import CallPool
from shoal.pipeline.calls.queue import make_queued_call
from shoal.pipeline.calls.request import Arguments, Calls
from shoal.pipeline.calls.scikit_learn import FailedFit, LibraryCall
from shoal.pipeline.calls.settings import Settings, kind_of
from shoal.pipeline.errors import Failure
from shoal.pipeline.io.folders import checkpoint_folder
from shoal.pipeline.isolation import nesting
from shoal.pipeline.plan.nodes import name_of

# A search's fits have arguments that exist already, so drawing them early takes no memory.
_FITS_AHEAD = 8


@dataclass(eq=False)
class _Loop:
    """One call of a `joblib.Parallel`."""

    settings: Settings
    #: Where joblib hears of results. It then draws more calls, which may run a loop of their own.
    listener: ThreadPoolExecutor
    #: How many finished loops of the block have had each call that may be random.
    repeats: Counter[bytes]
    #: What the user has seeded the generator with that the calls draw from, if they can reach it.
    seed: str | None
    count: int = 0
    keys: set[bytes] = field(default_factory=set)
    is_aborted: bool = False


class ShoalBackend(AutoBatchingMixin, joblib.ParallelBackendBase):
    """Each call is a unit. joblib's batches only say how far ahead it draws them."""

    supports_retrieve_callback = supports_inner_max_num_threads = True
    default_n_jobs = -1
    # Long enough to keep the workers busy while results wait to be saved.
    MIN_IDEAL_BATCH_DURATION = 0.5

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._settings = Settings.checked({"progress": False, **self.backend_kwargs})
        self._lock = threading.RLock()
        self._loops: weakref.WeakKeyDictionary[Any, _Loop] = weakref.WeakKeyDictionary()
        self._pool: CallPool | None = None
        self._unfinished: set[_Batch] = set()
        self._n_jobs, self._least, self._is_nested = 2, 1, nesting.inside_item()
        self._repeats: Counter[bytes] = Counter()
        folder = self._settings.options.get("checkpoint")
        self._seed = None if folder is None else GlobalSeed(checkpoint_folder(folder))

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        """It is never 1, for which joblib would make the calls itself, and save none."""
        settings = replace(self._settings, n_jobs=self.default_n_jobs if n_jobs is None else n_jobs)
        return max(2, current_workers() if settings.scheduler() is None else settings.workers)

    def configure(self, n_jobs: int = 1, parallel: Any = None, **given: Any) -> int:
        own = {"n_jobs": n_jobs, "batch_size": parallel.batch_size}
        own |= {"inner_max_num_threads": self.inner_max_num_threads}
        own |= {"timeout": parallel.timeout} if parallel.timeout else {}
        unused = ("context", "prefer", "require", "verbose")
        given = {name: value for name, value in given.items() if name not in unused}
        settings = Settings.checked({"progress": False, **self.backend_kwargs, **given, **own})
        is_below_us = nesting.inside_item() and not self._is_nested  # The block is around a job.
        if is_below_us or (kind_of(settings.scheduler()) == "sync" and settings.is_plain):
            raise FallbackToBackend(SequentialBackend(nesting_level=self.nesting_level))
        is_here = kind_of(settings.scheduler()) in ("sync", "threads")
        seed = self._seed.chosen if self._seed and is_here else None
        self._loops[parallel] = _Loop(settings, ThreadPoolExecutor(1), self._repeats, seed)
        self.parallel = parallel
        self._n_jobs = self.effective_n_jobs(n_jobs)
        return self._n_jobs

    def compute_batch_size(self) -> int:
        """Workers may have joined since joblib asked how many there were."""
        workers = self._pool.run._run.backend.workers if self._pool else 1
        return max(super().compute_batch_size(), self._least * math.ceil(workers / self._n_jobs))

    def submit(self, func: Any, callback: Any = None) -> Future[list[Any]]:
        loop, length = self._loops[callback.parallel], callback.parallel.n_tasks
        batch = _Batch(loop, len(func))
        calls = [_Call(batch, offset, *call) for offset, call in enumerate(func.items)]
        batch.future.add_done_callback(lambda _: self._unfinished.discard(batch))
        batch.future.add_done_callback(lambda future: loop.listener.submit(callback, future))
        with self._lock:
            self._unfinished.add(batch)
            try:
                if loop.is_aborted:  # joblib was drawing these meanwhile. They must open no run.
                    raise CancelledError("Another loop in this block has failed.")
                pool = self._pool = self._pool or self._start(loop.settings, calls[0])
            except Exception as error:
                batch.fail(error)
                return batch.future
            if not loop.count:
                stated = calls[0].known and calls[0].known.loop_length
                length, self._least = length or stated, _FITS_AHEAD if stated else 1
                pool.queue.announced = pool.queue.added + length if length else None
                pool.queue.moment += 1
                calls[0].is_one_of_many = True
            loop.count += len(calls)
            for call in calls:
                pool.add(call)
        return batch.future

    def retrieve_result_callback(self, out: Future[list[Any]]) -> list[Any]:
        return out.result()

    def start_call(self) -> None:
        with self._lock:
            for loop in self._loops.values():
                loop.is_aborted = False

    def stop_call(self) -> None:
        """A later loop with the same calls is a new draw, as it would be without a checkpoint."""
        with self._lock:
            for loop in set(self._loops.values()) - {
                batch.loop for batch in self._unfinished.copy()
            }:
                self._repeats.update(loop.keys)
                loop.count, loop.keys = 0, set()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        with self._lock:
            if pool := self._pool:
                pool.run.__exit__(sys.exc_info()[0])
            self._pool = None
            self._unfinished.clear()
            for loop in self._loops.values():
                loop.keys, loop.is_aborted = set(), True
        if self._seed:
            self._seed.cut_short()

    def terminate(self) -> None:
        with self._lock:
            if self._pool and not self._unfinished:  # Otherwise another loop is under way.
                pool, self._pool = self._pool, None
                pool.queue.close()
                pool.join()
        self.reset_batch_stats()

    def _start(self, settings: Settings, first: "_Call") -> CallPool:
        initializer = settings.new_initializer()
        options = settings.run_options(initializer, nested="sequential")
        options = replace(options, errors="collect")  # A failure ends its batch, and not the run.
        name = name_of(first.function).strip("_")
        pool = CallPool(_make_call, name, options, initializer, settings.least_shared_bytes)
        if self._seed:
            self._seed.save()
        return pool


def _make_call(item: Arguments, /, **shared: Any) -> Any:
    result, function = make_queued_call(item, **shared), item[-2]
    function = shared[function] if type(function) is str else function
    if scikit_learn.is_fit(function):
        scikit_learn.raise_if_failed(result, item[-1]["error_score"])
    return result


class _Batch:
    """Gathers the results of the calls that joblib gave us together."""

    def __init__(self, loop: _Loop, size: int) -> None:
        self.loop, self.start = loop, loop.count
        self.future: Future[list[Any]] = Future()
        self._results: list[Any] = [None] * size
        self._missing, self._lock = size, threading.Lock()

    def put(self, offset: int, result: Any) -> None:
        self._results[offset], self._missing = result, self._missing - 1
        if not self._missing:
            self._settle(self.future.set_result, self._results)

    def fail(self, error: BaseException) -> None:
        self._settle(self.future.set_exception, error)

    def _settle(self, how: Callable[[Any], None], outcome: Any) -> None:
        if self._lock.acquire(blocking=False):  # Only the first outcome counts.
            how(outcome)


class _Call(Calls):
    are_unattended = False

    def __init__(self, batch: _Batch, offset: int, function: Any, args: Any, kwargs: Any) -> None:
        kwargs = scikit_learn.without_callbacks(function, args, kwargs)
        super().__init__(function, [tuple(args)], kwargs)
        self._batch, self._offset = batch, offset
        self.known = LibraryCall.of(function, args, kwargs)

    def are_wanted(self) -> bool:
        return not self._batch.future.done()

    def finish(self, offset: int, results: list[Any]) -> None:
        result = results[0]
        if type(result) is Failure and (result := self._in_place_of(result)) is None:
            self.fail(error_of(results[0]))
        else:
            self._batch.put(self._offset, result)

    def _in_place_of(self, failure: Failure) -> Any:
        """Return what stands for a failure among the results, or None if the loop is to raise."""
        options = self._batch.loop.settings.options
        if isinstance(failure.error, FailedFit):
            return failure.error.result
        if options.get("errors") != "collect" and options.get("max_failures") is None:
            return None
        return self.known.result_of(failure) if self.known else failure

    def fail(self, error: BaseException) -> None:
        self._batch.fail(error)

    def identity(self, args: Arguments) -> list[Any]:
        return self.known.identity() if self.known else super().identity(args)

    def distinguished(self, key: bytes) -> Any:
        if self.known and self.known.is_seeded:
            return None
        loop = self._batch.loop
        loop.keys.add(key)
        return (repeats, loop.seed) if (repeats := loop.repeats[key]) or loop.seed else None

    def label(self, args: Arguments) -> str:
        own = self.known and self.known.label(self._batch.start + self._offset)
        return own or super().label(args)
