"""joblib's `Parallel` and `delayed`, so that moving over is a changed import."""

import operator
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Sized
from itertools import chain, islice
from types import MethodType
from typing import Any, Self

from shoal._errors import one_of
from shoal.pipeline.calls import items
from shoal.pipeline.calls.failures import raised_by
from shoal.pipeline.calls.settings import BACKENDS, Settings, kind_of
from shoal.pipeline.driver.run import Run
from shoal.pipeline.errors import ItemError, describe
from shoal.pipeline.isolation import nesting
from shoal.pipeline.plan.nodes import name_of
from shoal.pipeline.plan.units import Once
from shoal.pipeline.steps import step_node
from shoal.pipeline.worker.blas import single_threaded
from shoal.pipeline.worker.item_folder import CallFolders

#: The arguments that `joblib.parallel_config` may give in place of these defaults.
_CONFIGURABLE = {
    **dict.fromkeys(["n_jobs", "backend", "temp_folder", "prefer", "require"]),
    "verbose": 0,
    "max_nbytes": "1M",
    "mmap_mode": "r",
}


def delayed(function: Callable[..., Any]) -> Callable[..., tuple[Any, ...]]:
    """Capture a call's arguments for `Parallel`, as `joblib.delayed` does."""
    return MethodType(_capture, function)  # It is made twice as quickly as a closure.


def _capture(function: Any, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
    return function, args, kwargs


class Parallel:
    """Run `delayed` calls as `joblib.Parallel` does, raising what a failed call raised.

    An argument that is left at its default is taken from `joblib.parallel_config`.

    Parameters
    ----------
    n_jobs
        Calls at once: -1 for every core, -2 for all but one. Inside `shoal.connect`, the calls run
        there, unless `n_jobs` is 1.
    backend, prefer, require, return_as, verbose, timeout, pre_dispatch, batch_size
        As in joblib. `batch_size` is the most calls in a chunk.
    max_nbytes
        An argument of this size that the first two calls share is sent once, and is read-only.
    mmap_mode
        With anything but "r", each call gets its own copy of such an argument.
    temp_folder
        Accepted, and not needed: shared arguments are in no folder.
    initializer, initargs
        A function that each process calls before its first call, and its arguments.
    inner_max_num_threads : int
        Threads for each call's native libraries. By default, one.
    idle_worker_timeout : float
        Seconds for which an idle process is kept. By default, 300.
    **options
        Those of `Job.compute`, such as `checkpoint` and `errors`.

    Notes
    -----
    In processes, each call gets its own copy of its arguments. With threads or one job, calls work
    on your own objects, as in joblib. A thread cannot be ended, so on threads a `timeout` raises
    and leaves the call running.

    Examples
    --------
    >>> Parallel(n_jobs=1)(delayed(pow)(base, 2) for base in range(4))
    [0, 1, 4, 9]
    """

    def __init__(
        self,
        n_jobs: int | None = None,
        backend: Any = None,
        return_as: str = "list",
        verbose: int = 0,
        timeout: float | None = None,
        pre_dispatch: int | str = "2 * n_jobs",
        batch_size: int | str = "auto",
        temp_folder: Any = None,
        max_nbytes: int | str | None = "1M",
        mmap_mode: str | None = "r",
        prefer: str | None = None,
        require: str | None = None,
        **options: Any,
    ) -> None:
        arguments = locals()
        given = {name: arguments[name] for name, x in _CONFIGURABLE.items() if arguments[name] != x}
        given |= {"pre_dispatch": pre_dispatch, "batch_size": batch_size, **options}
        given |= {} if timeout is None else {"timeout": timeout}
        self.return_as = one_of(
            "return_as", return_as, ["list", "generator", "generator_unordered"]
        )
        self._generator: weakref.ref[Any] | None = None
        #: joblib's own object, if the backend is one that only joblib can drive.
        self._delegate = None
        if "joblib" in sys.modules or backend not in (None, *BACKENDS):
            from shoal.pipeline.calls import configuration

            given = configuration.completed(given)
            self._delegate = configuration.delegate_for(given, return_as)
        self.n_jobs, self.verbose = given.get("n_jobs"), given.pop("verbose", 0)
        if self._delegate is None:
            self._settings = Settings.checked({"progress": bool(self.verbose), **given})

    def __call__(self, calls: Iterable[tuple[Any, ...]]) -> Any:
        if self._delegate is not None:
            return self._delegate(calls)
        if self._generator and (earlier := self._generator()) and earlier.gi_frame:
            raise RuntimeError(
                "This Parallel instance is already running. Finish or close its generator first."
            )
        if self.return_as == "list":
            return self._as_list(calls)
        next(results := self._as_generator(calls))
        self._generator = weakref.ref(results)
        return results

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Child processes are kept between calls in any case."""

    @property
    def _is_a_plain_loop(self) -> bool:
        return self._settings.is_plain and kind_of(self._settings.scheduler()) == "sync"

    def _as_list(self, calls: Iterable[Any]) -> Any:
        if self._is_a_plain_loop:
            with nesting.running_items(), single_threaded():
                return list(_in_turn(calls))
        try:
            return _start(calls, self._settings, in_background=False)._finish_here()
        except ItemError as error:
            raised = raised_by(error)
        raise raised

    def _as_generator(self, calls: Iterable[Any]) -> Iterator[Any]:
        """Its first step starts the work. From then on, closing or dropping it ends that."""
        if self._is_a_plain_loop:
            yield
            yield from _in_turn(calls)
            return
        with _start(calls, self._settings, in_background=True) as run:
            is_ordered = self.return_as == "generator"
            results = iter(run) if is_ordered else map(operator.itemgetter(1), run.as_completed())
            yield
            try:
                yield from results
                return
            except ItemError as error:
                raised = raised_by(error)
        raise raised

    def __repr__(self) -> str:
        return f"Parallel(n_jobs={self.n_jobs})"


def _start(calls: Iterable[Any], settings: Settings, *, in_background: bool) -> Run:
    remaining, are_fixed = iter(calls), isinstance(calls, Sized)
    if kind_of(settings.scheduler()) in ("sync", "threads"):  # Nothing is sent.
        first = [items.checked_call(call) for call in islice(remaining, 1)]
        shared = {"function": first[0][0]} if first else {}
    else:
        first, shared = items.first_two(remaining, settings.least_shared_bytes, are_fixed)
    if not are_fixed:
        remaining = items.leaving_unchanged(remaining, shared)
    given = items.as_items(chain(first, remaining), shared)
    name, initializer = name_of(first[0][0]) if first else "parallel", settings.new_initializer()
    node = step_node(
        items.make_call,
        [list(given) if are_fixed else Once(given)],
        {"name": name, "shared": shared, "setup": initializer},
    )
    return Run(node, settings.run_options(initializer), in_background=in_background)


def _in_turn(calls: Iterable[Any]) -> Iterator[Any]:
    """Run each call before the next is drawn, as joblib does with one job."""
    for number, call in enumerate(calls):
        function, args, kwargs = items.checked_call(call)
        try:
            with CallFolders():
                result = function(*args, **kwargs)
        except Exception as error:
            error.add_note(f"Item {number} of {name_of(function)!r} ({describe(args)}) failed.")
            raise
        yield result
