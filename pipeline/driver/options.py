"""How to run a job: the options of `compute`, `submit` and `fit`."""

import os
from dataclasses import dataclass, field, fields
from typing import Any

from dask.utils import parse_timedelta

from shoal._config import setting
from shoal._errors import InputError, one_of, real_number, whole_number
from shoal.pipeline.checkpoint.index import Checkpoint
from shoal.pipeline.io.folders import checkpoint_folder, store_place
from shoal.pipeline.isolation.grants import ChildRules
from shoal.pipeline.plan.fuse import Fusing


@dataclass(frozen=True)
class CallRules:
    """What joblib's interface and the Executor ask of a run.

    Their calls work on the caller's own objects, unless they are in another process.
    """

    #: Bounds on what the loop lets in, for `batch_size` and `pre_dispatch`.
    chunk_units: int | None = None
    chunks_in_flight: int | None = None
    #: How many calls run at once, in place of the scheduler's own number.
    workers: int | None = None
    children: ChildRules = ChildRules()  # noqa: RUF009
    #: Whether a timeout on threads ends the run, and leaves the call behind, as in joblib.
    abandons_threads: bool = False
    #: The backend for joblib's loops inside a call, if it is not to be joblib's default.
    nested: str = ""
    #: Whether someone may be waiting for any one result, which its chunk would hold up.
    is_prompt: bool = False


@dataclass(frozen=True, kw_only=True)
class Options:
    scheduler: Any = None
    checkpoint: str | os.PathLike[str] | None = None
    store: str | os.PathLike[str] | None = None
    stale: str | None = "raise"
    inputs: Any = None
    errors: str | None = None
    max_failures: int | None = None
    retries: int = 0
    timeout: float | None = None
    progress: bool | None = None
    dashboard: bool | None = None
    calls: CallRules | None = None
    first_delay: float = field(default_factory=lambda: parse_timedelta(setting("retry-delay")))

    @classmethod
    def checked(cls, given: dict[str, Any], calls: CallRules | None = None) -> "Options":
        known = [f.name for f in fields(cls) if f.name not in ("calls", "first_delay")]
        if unknown := sorted(given.keys() - known):
            hint = " Give it to shoal.connect." if "workers" in unknown[0] else ""
            raise InputError(f"{unknown[0]} is not one of {', '.join(known)}.{hint}")
        options = cls(**given, calls=calls)
        one_of("stale", options.stale, ["raise", "keep", "redo", None])
        one_of("errors", options.errors, ["raise", "collect", None])
        one_of("progress", options.progress, [True, False, None])
        one_of("dashboard", options.dashboard, [True, False, None])
        whole_number("retries", options.retries)
        if options.timeout is not None:
            real_number("timeout", options.timeout, 0, exclusive=True)
        if options.max_failures is not None:
            whole_number("max_failures", options.max_failures)
            if options.errors == "raise":
                raise InputError('max_failures needs errors="collect": "raise" stops at the first.')
        if options.checkpoint is not None:
            checkpoint_folder(options.checkpoint)
        if options.store is not None:
            store_place(options.store)
        return options

    def fusing(self, checkpoint: Checkpoint | None) -> Fusing:
        saves = self.checkpoint is not None
        by_item = bool(self.timeout or self.retries or self.tolerated_failures)
        # 0.1 saved such a map with each of its readers, and those results must still be found.
        return Fusing(saves, saves or by_item, repeats_maps=bool(checkpoint and checkpoint.first))

    def tolerated_failures_of(self, are_dropped: bool) -> float:
        """Those that a job drops are no reason to stop, unless an option says that they are."""
        is_free = are_dropped and self.errors is None and self.max_failures is None
        return float("inf") if is_free else self.tolerated_failures

    @property
    def keeps_failures(self) -> bool:
        """An Executor may last for months, and its futures have theirs."""
        return not (self.calls and self.calls.is_prompt and self.tolerated_failures == float("inf"))

    @property
    def tolerated_failures(self) -> float:
        if self.max_failures is not None:
            return self.max_failures
        return float("inf") if self.errors == "collect" else 0
