"""joblib's `Parallel` and `delayed`, so that moving over is a changed import."""

import ast
import multiprocessing
import operator
from collections.abc import Callable, Iterable, Iterator, Sized
from itertools import chain, islice
from typing import Any, NamedTuple, Self

import dask.config
from dask.utils import parse_bytes

from shoal._errors import InputError, one_of, whole_number
from shoal.cluster import machine
from shoal.cluster.connect import is_connected
from shoal.cluster.schedulers import LocalScheduler, running_scheduler, running_worker
from shoal.pipeline.driver.options import JoblibRules, Options
from shoal.pipeline.driver.run import Run
from shoal.pipeline.errors import ItemError, describe
from shoal.pipeline.introspect.reach import Reach
from shoal.pipeline.isolation import nesting
from shoal.pipeline.plan.nodes import name_of
from shoal.pipeline.plan.units import Once
from shoal.pipeline.serialize.memmaps import writable_map_of
from shoal.pipeline.serialize.shared_value import size_of
from shoal.pipeline.steps import step_node
from shoal.pipeline.worker.blas import single_threaded
from shoal.pipeline.worker.copying.changes import Observation
from shoal.pipeline.worker.copying.copies import copy_of

_BACKENDS = {
    "loky": "processes",
    "multiprocessing": "processes",
    "threading": "threads",
    "sequential": "sync",
    "dask": None,
}
_NO_OPTIONS = {"progress": False, "timeout": None}


def delayed(function: Callable[..., Any]) -> Callable[..., tuple[Any, ...]]:
    """Capture a call's arguments for `Parallel`, as `joblib.delayed` does."""

    def capture(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
        return function, args, kwargs

    return capture


class Parallel:
    """Run `delayed` calls as `joblib.Parallel` does, raising what a failed call raised.

    Parameters
    ----------
    n_jobs
        Calls at once: -1 for every core, -2 for all but one. Inside `shoal.connect`, the calls run
        there, unless `n_jobs` is 1.
    backend, prefer, require, return_as, verbose, timeout, pre_dispatch, batch_size
        As in joblib. `batch_size` is the most calls in a chunk.
    max_nbytes
        An argument of this size that the first two calls share is sent once, and is read-only.
    temp_folder, mmap_mode
        Accepted, and not needed: shared arguments are in no folder.
    **options
        Those of `Job.compute`, such as `checkpoint` and `errors`.

    Examples
    --------
    >>> Parallel(n_jobs=1)(delayed(pow)(base, 2) for base in range(4))
    [0, 1, 4, 9]
    """

    def __init__(
        self,
        n_jobs: int | None = None,
        backend: str | None = None,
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
        one_of("backend", backend, [None, *_BACKENDS])
        one_of("return_as", return_as, ["list", "generator", "generator_unordered"])
        one_of("prefer", prefer, [None, "processes", "threads"])
        one_of("require", require, [None, "sharedmem"])
        if require and backend not in (None, "threading", "sequential"):
            raise InputError(
                f'require="sharedmem" needs threads, which backend={backend!r} is not.'
            )
        self.n_jobs, self._workers, self._return_as = n_jobs, _count_workers(n_jobs), return_as
        self._backend, self._prefer, self._require = backend, prefer, require
        self._share_from = float("inf") if max_nbytes is None else parse_bytes(max_nbytes)
        self._chunk_units = (
            None if batch_size == "auto" else whole_number("batch_size", batch_size, 1)
        )
        self._pre_dispatch = pre_dispatch
        self._options = {"progress": bool(verbose), "timeout": timeout, **options}
        self._checked_options()

    def __call__(self, calls: Iterable[tuple[Any, ...]]) -> Any:
        options = self._checked_options()
        kind = _kind_of(options.scheduler)
        if kind == "sync" and self._options == _NO_OPTIONS:
            results = _in_turn(calls)
            with nesting.running_items(), single_threaded():
                return list(results) if self._return_as == "list" else results
        remaining = iter(calls)
        if kind in ("sync", "threads"):
            first = [_checked_call(call) for call in islice(remaining, 1)]
            shared = {"function": first[0][0]} if first else {}
        else:
            first, shared = _first_two(remaining, self._share_from, isinstance(calls, Sized))
        if not isinstance(calls, Sized):
            remaining = _leaving_unchanged(remaining, shared)
        items: Any = _items(chain(first, remaining), shared)
        items = list(items) if isinstance(calls, Sized) else Once(items)
        name = name_of(first[0][0]) if first else "parallel"
        node = step_node(_call, [items], {"name": name, "shared": shared})
        if self._return_as == "list":
            try:
                return Run(node, options, in_background=False)._finish_here()
            except ItemError as error:
                raise _original(error) from _original(error).__cause__
        run = Run(node, options)
        unordered = self._return_as == "generator_unordered"
        return _results(
            run, map(operator.itemgetter(1), run.as_completed()) if unordered else iter(run)
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Child processes are kept between calls in any case."""

    def __repr__(self) -> str:
        return f"Parallel(n_jobs={self.n_jobs})"

    def _checked_options(self) -> Options:
        scheduler = self._options.get("scheduler") or self._scheduler()
        rules = JoblibRules(self._chunk_units, _count_ahead(self._pre_dispatch, self._workers))
        return Options.checked({**self._options, "scheduler": scheduler}, rules)

    def _scheduler(self) -> LocalScheduler | None:
        """Choose as joblib would, or return None for Dask's current scheduler."""
        kind = _BACKENDS[self._backend] if self._backend else self._prefer or "processes"
        if self._require:
            kind = "sync" if kind == "sync" else "threads"
        elif kind is None or (is_connected() and self._backend is None and self.n_jobs != 1):
            return None
        elif self._options["timeout"] and self._backend is None:
            return LocalScheduler("processes", self._workers)  # Only a process can be stopped.
        if kind == "sync" or (self._workers == 1 and not self._options["timeout"]):
            return LocalScheduler("sync", 1)
        return LocalScheduler(kind, self._workers)


class _Common(NamedTuple):
    """Stands in a call for a value that is sent once."""

    name: str


def _items(calls: Iterable[Any], shared: dict[str, Any]) -> Iterator[tuple[Any, ...]]:
    """Turn each call into an item: its arguments, then perhaps a `_Rest`, less what is shared."""
    find = {id(value): _Common(name) for name, value in shared.items()}.get
    usual, has_shared_arguments = shared.get("function"), len(shared) > 1
    for call in calls:
        is_usual = type(call) is tuple and len(call) == 3 and call[0] is usual
        function, args, kwargs = call if is_usual else _checked_call(call)
        if has_shared_arguments:
            args = tuple(find(id(value), value) for value in args)
            kwargs = {name: find(id(value), value) for name, value in kwargs.items()}
        if is_usual and not kwargs:
            yield args
        else:
            yield (*args, _Rest(find(id(function), function), kwargs))


class _Rest(NamedTuple):
    """The function and keywords of a call, if it is not just the first call's function."""

    function: Any
    kwargs: dict[str, Any]


def _call(item: tuple[Any, ...], /, function: Any = None, **shared: Any) -> Any:
    kwargs: dict[str, Any] = {}
    if item and type(item[-1]) is _Rest:
        item, (own, kwargs) = item[:-1], item[-1]
        function = function if type(own) is _Common else own
    if shared:
        item = tuple(shared[x.name] if type(x) is _Common else x for x in item)
        kwargs = {k: shared[x.name] if type(x) is _Common else x for k, x in kwargs.items()}
    return function(*item, **kwargs)


def _kind_of(scheduler: Any) -> str:
    """Return "sync" or "threads" if the calls will run in this process."""
    if nesting.inside_item() or running_scheduler() or running_worker():
        return "sync"
    chosen = dask.config.get("scheduler", None) if scheduler is None else scheduler
    chosen = getattr(chosen, "_scheduler", chosen)
    return str(chosen if isinstance(chosen, str) else getattr(chosen, "kind", "processes"))


def _in_turn(calls: Iterable[Any]) -> Iterator[Any]:
    """Run each call before the next is drawn, as joblib does with one job."""
    for number, call in enumerate(calls):
        function, args, kwargs = _checked_call(call)
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            error.add_note(f"Item {number} of {name_of(function)!r} ({describe(args)}) failed.")
            raise
        yield result


def _first_two(
    calls: Iterator[Any], least_bytes: float, are_fixed: bool
) -> tuple[list[Any], dict[str, Any]]:
    """Draw two calls. Return them, with the first's function and the large arguments of both."""
    first = [_checked_call(call) for call in islice(calls, 1)]
    if not first:
        return [], {}
    function, args, kwargs = first[0]
    given = [*args, *kwargs.values()]
    # A generator may fill the same buffer again for the next call.
    as_drawn = list(given if are_fixed else copy_of(given))
    seen = [
        None if are_fixed or size_of(value) < least_bytes else Observation(value, in_full=True)
        for value in given
    ]
    first += [_checked_call(call) for call in islice(calls, 1)]
    theirs = [id(x) for _, args, kwargs in first[1:] for x in (*args, *kwargs.values())]
    shared = {"function": function}
    for number, (value, before) in enumerate(zip(given, seen, strict=True)):
        is_large = id(value) in theirs and size_of(value) >= least_bytes
        if is_large and not _has_map(value) and (before is None or before.still_holds()):
            shared[f"argument_{number}"] = as_drawn[number] = value
    keywords = dict(zip(kwargs, as_drawn[len(args) :], strict=True))
    return [(function, tuple(as_drawn[: len(args)]), keywords), *first[1:]], shared


def _has_map(value: Any) -> bool:
    """A writable `numpy.memmap` goes with each call, by its file, so that writes reach that."""
    maps: list[Any] = []
    Reach(lambda part: maps.append(writable_map_of(part))).add(value)
    return any(whole is not None for whole in maps)


def _leaving_unchanged(calls: Iterator[Any], shared: dict[str, Any]) -> Iterator[Any]:
    """Return the calls, and at their end refuse them if an argument that went once has changed."""
    seen = [Observation(shared[name], in_full=True) for name in shared if name != "function"]

    def check() -> Iterator[Any]:
        for changed in (x.value for x in seen if not x.still_holds()):
            raise InputError(
                f"An argument ({describe(changed)}) was sent once for all calls, and has changed "
                "since. Give each call its own copy, or pass max_nbytes=None."
            )
        yield from ()

    return chain(calls, check())


def _checked_call(call: Any) -> tuple[Any, ...]:
    if type(call) is not tuple or len(call) != 3 or not callable(call[0]):
        raise InputError(f"Parallel takes delayed(function)(arguments), not {describe(call)}.")
    return call


def _results(run: Run, values: Iterator[Any]) -> Iterator[Any]:
    with run:  # As in joblib, closing the generator ends the work.
        try:
            yield from values
        except ItemError as error:
            raise _original(error) from _original(error).__cause__


class _CallTimeout(TimeoutError, multiprocessing.TimeoutError):
    """Also the error that joblib's users catch."""


def _original(error: ItemError) -> BaseException:
    original = error.failure.error
    if type(original) is TimeoutError and "after the timeout" in str(original):
        return _CallTimeout(str(error))
    if str(error) not in getattr(original, "__notes__", []):
        original.add_note(str(error))
    return original


def _count_workers(n_jobs: Any) -> int:
    if n_jobs is None:
        return 1
    if isinstance(n_jobs, bool) or not hasattr(n_jobs, "__int__") or not int(n_jobs):
        raise InputError(f"n_jobs must be a whole number other than 0, not {n_jobs!r}.")
    return int(n_jobs) if n_jobs > 0 else max(1, machine.cores() + 1 + int(n_jobs))


_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_ARITHMETIC |= {ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv}


def _count_ahead(pre_dispatch: Any, workers: int) -> int | None:
    """Read `pre_dispatch`. None leaves it to the run loop, whose default is joblib's."""
    if not isinstance(pre_dispatch, str):
        return whole_number("pre_dispatch", pre_dispatch, 1)
    if pre_dispatch.replace(" ", "") in ("all", "2*n_jobs"):
        return None

    def value(node: Any) -> Any:
        if isinstance(node, ast.BinOp):
            return _ARITHMETIC[type(node.op)](value(node.left), value(node.right))
        return workers if getattr(node, "id", None) == "n_jobs" else float(node.value)

    try:
        return max(1, int(value(ast.parse(pre_dispatch, mode="eval").body)))
    except (SyntaxError, KeyError, AttributeError, TypeError, ValueError, ArithmeticError):
        raise InputError(
            f"pre_dispatch must be like 4, '3 * n_jobs' or 'all', not {pre_dispatch!r}."
        ) from None
