"""A stage's functions, and how each is called: with its shared inputs, its setup and its seed."""

import functools
import inspect
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from shoal.pipeline.worker.copying.copies import IMMUTABLE
from shoal.pipeline.worker.shuffle import Shuffle
from shoal.pipeline.worker.verbs import Verb, as_step

#: An item's number, or a record's: that of its item, and then its own after each `flat_map`.
Position = int | tuple[int, ...]


class Step(NamedTuple):
    """One function of a stage."""

    fn: Callable[..., Any]
    setup: Callable[[], Any] | None = None
    seed: int | None = None
    key: Callable[..., Any] | None = None
    #: Its keywords, each with its name among the stage's shared inputs.
    shared: tuple[tuple[str, str], ...] = ()
    #: Only for a `shoal.map` of a job, whose items are its own to change and to be blamed.
    name: str = ""
    verb: Verb = "map"


class StageFunctions(NamedTuple):
    """What to do with each unit."""

    steps: tuple[Step, ...]
    #: Whether a unit is a tuple of arguments, from zipped iterables.
    spread: bool = False
    #: The operator of a reduction that follows, or a `Collect`.
    op: Any = None
    #: The `group_by` to whose buckets the results go.
    scatter: Shuffle | None = None
    #: Whether a unit is a partition, whose records each go through the steps.
    takes_records: bool = False
    #: Whether a unit may be `DROPPED`.
    takes_gaps: bool = False

    @property
    def fns(self) -> list[Callable[..., Any]]:
        return [step.fn for step in self.steps]

    def taking(self, shared: Iterable[str]) -> "StageFunctions":
        """Return these functions, with other shared inputs for their only step."""
        (step,) = self.steps
        return self._replace(steps=(step._replace(shared=tuple((x, x) for x in shared)),))

    @property
    def expands(self) -> bool:
        """Whether each unit gives any number of units to the next stage."""
        return self.steps[-1].verb in ("flat_map", "split")

    @property
    def combines(self) -> bool:
        """Whether a chunk's results leave together, with no place for each."""
        return self.op is not None or self.scatter is not None

    @property
    def follows_position(self) -> bool:
        """Whether a random stream depends on where a unit or a record stands."""
        return any(step.seed is not None and step.key is None for step in self.steps)


class Safeguards(NamedTuple):
    """What is done around each unit."""

    #: It runs with the driver's settings, also on a thread.
    follows_driver: bool = True
    #: It gets its own inputs, and its result is copied as it returns.
    copies: bool = False
    #: It may not draw from a random generator that other units have too.
    own_draws: bool = False
    #: What it reads and writes is recorded, for a checkpoint.
    records: bool = False
    #: Its own joblib loops use this backend.
    nested: str = ""

    @classmethod
    def of(cls, functions: StageFunctions, releases_gil: bool) -> "Safeguards":
        """Our own kernels need none: the contract suite holds them to the same promises."""
        fns = functions.fns
        wanted = not releases_gil or fns[0] is unchanged or any(map(is_users_function, fns))
        return cls(follows_driver=wanted, copies=wanted, own_draws=wanted)


def unchanged(value: Any) -> Any:
    """The function of a stage that only reduces."""
    return value


def is_users_function(fn: Any) -> bool:
    """Tell a function that is not one of shoal's own, nor one that only picks from a result."""
    while isinstance(fn, functools.partial):
        fn = fn.func
    is_ours = str(getattr(fn, "__module__", "")).startswith("shoal.")
    return not (is_ours or isinstance(fn, operator.itemgetter))


class StepCall:
    """A step in one process, with what its `setup` returned there."""

    def __init__(self, step: Step, number: int, *, protects: bool) -> None:
        self.step, self._number, self.fn = step, number, as_step(step.verb, step.fn)
        #: A partial function's data, which is shared by its items as `shared` is.
        self.bound = self._bound_arguments() if protects else {}
        self._extra: dict[str, Any] = {}

    def set_up(self, run: Callable[[Callable[[], Any]], Any]) -> None:
        extra = run(self.step.setup) if self.step.setup else None
        if extra is not None and not hasattr(extra, "keys"):
            kind = type(extra).__name__
            raise TypeError(f"setup() must return a dict of keyword arguments, not a {kind}.")
        self._extra = dict(extra or {})

    @property
    def is_plain(self) -> bool:
        """Whether the function takes its item and nothing else."""
        step = self.step
        return step.seed is None and not (step.shared or step.name or self.bound or self._extra)

    def as_plain(self, fixed: dict[Any, Any]) -> Callable[[Any], Any] | None:
        """Return a function of the item alone, if all else that it takes is among `fixed`."""
        step = self.step
        if step.seed is not None or step.name or self.bound:
            return None
        if not all(name in fixed for _, name in step.shared):
            return None
        keywords = {keyword: fixed[name] for keyword, name in step.shared} | self._extra
        return functools.partial(self.fn, **keywords) if keywords else self.fn

    def __call__(
        self, arguments: tuple[Any, ...], position: Position, inputs: dict[Any, Any]
    ) -> Any:
        step = self.step
        keywords = {keyword: inputs[name] for keyword, name in step.shared}
        if self._extra:
            keywords |= self._extra
        if step.seed is not None:
            keywords["rng"] = _generator(step, arguments, position)
        return (self._rebound(inputs) if self.bound else self.fn)(*arguments, **keywords)

    def _bound_arguments(self) -> dict[Any, Any]:
        fn = self.step.fn
        if type(fn) is not functools.partial:
            return {}
        bound: dict[Any, Any] = {**dict(enumerate(fn.args)), **fn.keywords}
        wraps = not is_users_function(fn)  # A workload's partial holds the user's own function.
        return {
            (place, self._number): value
            for place, value in bound.items()
            if type(value) not in IMMUTABLE
            and not (inspect.isroutine(value) or (wraps and callable(value)))
        }

    def _rebound(self, inputs: dict[Any, Any]) -> Callable[..., Any]:
        """Return the partial function with its data from among `inputs`."""
        fn: Any = self.step.fn
        args = [inputs.get((place, self._number), x) for place, x in enumerate(fn.args)]
        keywords = {name: inputs.get((name, self._number), x) for name, x in fn.keywords.items()}
        return as_step(self.step.verb, functools.partial(fn.func, *args, **keywords))


def _generator(step: Step, arguments: tuple[Any, ...], position: Position) -> Any:
    """Return the unit's own random stream, which no chunking or scheduler can change."""
    import numpy as np

    branch = position if isinstance(position, tuple) else (position,)
    if step.key:
        branch = tuple(np.frombuffer(key_digest(step, arguments), "<u4").tolist())
    return np.random.Generator(np.random.PCG64(np.random.SeedSequence(step.seed, spawn_key=branch)))


def key_digest(step: Step, arguments: tuple[Any, ...]) -> bytes:
    from shoal.pipeline.digest.frozen import seed_digest

    assert step.key
    return seed_digest(step.key(*arguments))
