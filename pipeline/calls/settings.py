"""joblib's arguments as the options of a run, for `Parallel` and for the backend alike."""

import ast
import operator
import os
from dataclasses import dataclass, field
from typing import Any

import dask.config
from dask.utils import parse_bytes

from shoal._errors import InputError, one_of, real_number, whole_number
from shoal.cluster import machine
from shoal.cluster.connect import is_connected
from shoal.cluster.schedulers import LocalScheduler, running_scheduler, running_worker
from shoal.pipeline.calls.initializer import Initializer
from shoal.pipeline.driver.options import CallRules, Options
from shoal.pipeline.isolation import nesting
from shoal.pipeline.isolation.grants import THREAD_VARIABLES, ChildRules

#: The kind of scheduler for each backend. None is Dask's current one.
BACKENDS = {
    "loky": "processes",
    "multiprocessing": "processes",
    "threading": "threads",
    "sequential": "sync",
    "dask": None,
}
_NOT_NEEDED = {"temp_folder", "maxtasksperchild"}
_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_ARITHMETIC |= {ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv}
_ARITHMETIC |= {ast.Mod: operator.mod, ast.Pow: operator.pow}


@dataclass(frozen=True, kw_only=True)
class Settings:
    n_jobs: Any = None
    backend: str | None = None
    prefer: str | None = None
    require: str | None = None
    pre_dispatch: int | str = "all"
    batch_size: int | str = "auto"
    max_nbytes: int | str | None = "1M"
    mmap_mode: str | None = "r"
    initializer: Any = None
    initargs: Any = ()
    inner_max_num_threads: int | None = None
    idle_worker_timeout: float | None = None
    #: Those of `Job.compute`.
    options: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def checked(cls, given: dict[str, Any]) -> "Settings":
        """Tell joblib's arguments from shoal's options, and check both."""
        names = cls.__dataclass_fields__.keys() - {"options"}
        options = {name: x for name, x in given.items() if name not in names | _NOT_NEEDED}
        settings = cls(**{name: given[name] for name in names & given.keys()}, options=options)
        one_of("backend", settings.backend, [None, *BACKENDS])
        one_of("prefer", settings.prefer, [None, "processes", "threads"])
        one_of("require", settings.require, [None, "sharedmem"])
        if settings.require and settings.backend not in (None, "threading", "sequential"):
            raise InputError(
                f'require="sharedmem" needs threads, which backend={settings.backend!r} is not.'
            )
        if settings.require and settings.prefer == "processes":
            raise InputError('require="sharedmem" needs threads, but prefer is "processes".')
        settings.run_options()
        return settings

    @property
    def workers(self) -> int:
        """How many calls run at once on this machine."""
        try:
            count = 1 if self.n_jobs is None else int(self.n_jobs)
        except (TypeError, ValueError):
            count = 0
        if not count:
            raise InputError(f"n_jobs must be a whole number other than 0, not {self.n_jobs!r}.")
        return count if count > 0 else max(1, machine.cores() + 1 + count)

    @property
    def least_shared_bytes(self) -> float:
        """What is shared is read-only, so any other `mmap_mode` gives each call a copy."""
        is_off = self.max_nbytes is None or self.mmap_mode not in ("r", "readonly")
        return float("inf") if is_off else parse_bytes(self.max_nbytes)  # type: ignore[arg-type]

    @property
    def is_plain(self) -> bool:
        """Whether it asks for nothing that a `for` loop does not do."""
        return not any(self.options.values())

    def scheduler(self) -> Any:
        """Choose as joblib would, or return None for Dask's current scheduler."""
        if self.options.get("scheduler"):
            return self.options["scheduler"]
        kind = BACKENDS[self.backend] if self.backend else self.prefer or "processes"
        workers, timeout = self.workers, self.options.get("timeout")
        if self.require:
            kind = "sync" if kind == "sync" else "threads"
        elif kind is None or (is_connected() and self.backend is None and self.n_jobs != 1):
            return None
        elif timeout and self.backend is None:
            return LocalScheduler("processes", workers)  # Only a process can be stopped.
        if kind == "sync" or (workers == 1 and not timeout):
            return LocalScheduler("sync", 1)
        return LocalScheduler(kind, workers)

    def new_initializer(self) -> Initializer | None:
        """As in joblib, it is for processes alone."""
        if self.initializer is None or kind_of(self.scheduler()) in ("sync", "threads"):
            return None
        return Initializer(self.initializer, self.initargs)

    def run_options(
        self, initializer: Initializer | None = None, nested: str = "threading"
    ) -> Options:
        children = ChildRules(
            self._threads(), initializer=initializer.seal() if initializer else ""
        )
        if (idle := self.idle_worker_timeout) is not None:
            children = children._replace(idle_seconds=real_number("idle_worker_timeout", idle, 0))
        most = None if self.batch_size == "auto" else whole_number("batch_size", self.batch_size, 1)
        ahead = _count_ahead(self.pre_dispatch, self.workers)
        rules = CallRules(most, ahead, children=children, abandons_threads=True, nested=nested)
        return Options.checked({**self.options, "scheduler": self.scheduler()}, rules)

    def _threads(self) -> tuple[tuple[str, str], ...]:
        """Of the variables, only the script's own count: a batch job's are for the whole job."""
        if self.inner_max_num_threads is not None:
            count = whole_number("inner_max_num_threads", self.inner_max_num_threads, 1)
            return tuple((name, str(count)) for name in THREAD_VARIABLES)
        changed = os.environ.items() - machine.variables_at_start().items()
        return tuple(sorted(x for x in changed if x[0] in THREAD_VARIABLES and x[1] != "1"))


def kind_of(scheduler: Any) -> str:
    """Return "sync" or "threads" if the calls will run in this process."""
    if nesting.inside_item() or running_scheduler() or running_worker():
        return "sync"
    chosen = dask.config.get("scheduler", None) if scheduler is None else scheduler
    chosen = getattr(chosen, "_scheduler", chosen)
    return str(chosen if isinstance(chosen, str) else getattr(chosen, "kind", "processes"))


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
