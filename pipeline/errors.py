"""Failures of items, as exceptions and as values."""

import pickle
import reprlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from shoal._errors import InputError
from shoal._imported import is_a
from shoal.pipeline.serialize.exceptions import Fault, RemoteTraceback, summary

_LONGEST_DELAY = 30.0


class CheckpointError(InputError):
    """A checkpoint cannot be used: it is in use, or it was written by different work."""


class CrashError(RuntimeError):
    """An item ended the process that ran it."""


class PicklingError(TypeError, pickle.PicklingError):
    """An item or its result cannot go from one process to another."""


@dataclass(frozen=True, eq=False, repr=False)
class Failure:
    """Stands in a result for an item that failed, under `errors="collect"`.

    Attributes
    ----------
    index : int
        The item's position. For a record, that of the item that it came from.
    item
        The item: a tuple for zipped iterables, a batch for `map_batches`, a key for a Dask task,
        or the record.
    error : BaseException
        What it raised; a `TimeoutError`, `MemoryError` or `RuntimeError` if its process ended.
    traceback : str
    output : str
        The last lines that it printed, logged or warned, if it ran in a child process.
    attempts : int
    position : tuple of int
        The index, and for a record its number among those that each `flat_map` gave.
    source
        For a record or a later stage's batch, the first item, such as a file. For a tile, a dict
        of its slices by dimension. Otherwise None.
    """

    index: int
    item: Any
    error: BaseException
    traceback: str
    output: str = ""
    attempts: int = 1
    position: tuple[int, ...] = field(default=(), kw_only=True)
    source: Any = field(default=None, kw_only=True)
    _replay: Callable[[], Any] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "position", self.position or (self.index,))

    def replay(self) -> Any:
        """Run the item again in this process, with the same seed, for a debugger."""
        if self._replay is None:
            raise RuntimeError(
                "This failure has left its run, or its record was too large to keep."
            )
        return self._replay()

    def __repr__(self) -> str:
        what = self._place("item")
        return f"<Failure of {what} {self._named().rstrip(',')}: {summary(self.error)}>"

    def _place(self, unit: str) -> str:
        return f"record {self.position}" if len(self.position) > 1 else f"{unit} {self.index}"

    def _named(self) -> str:
        source = "" if self.source is None else f", from {describe(self.source)},"
        return f"({describe(self.item)}){source}"

    def _digest_form(self) -> Any:
        return self.index, self.item, self.error, self.traceback, self.output, self.attempts

    def __reduce__(self) -> tuple[Any, ...]:
        fault = Fault(self.error, self.traceback, self.output)
        origin = {"position": self.position, "source": self.source}
        return failure_of, (self.index, self.item, fault, self.attempts), origin


def failure_of(index: int, item: Any, fault: Fault, attempts: int = 1, **more: Any) -> Failure:
    item = pickle.loads(fault.step[1]) if fault.step else item
    return Failure(index, item, fault.error, fault.trace, fault.output, attempts, **more)


def place_of(failure: Failure, unit: str = "item", name: str = "") -> str:
    """Return words such as "Item 3 of 'score'"."""
    return failure._place(unit).capitalize() + f" of {name!r}" * bool(name)


class ItemError(Exception):
    """An item failed. The original exception is the cause.

    Attributes
    ----------
    failures : tuple of Failure
        All that had failed when the run ended, by position.
    """

    def __init__(self, message: str, failures: tuple[Failure, ...] = ()) -> None:
        super().__init__(message)
        self.failures = failures

    def __reduce__(self) -> tuple[Any, ...]:
        notes = {"__notes__": self.__notes__} if hasattr(self, "__notes__") else None
        return _unpickle_item_error, (str(self), self.failures), notes

    @property
    def failure(self) -> Failure:
        """The failure that the message names."""
        return self.failures[0]

    @property
    def index(self) -> int:
        """The position of the item that the message names."""
        return self.failure.index

    @property
    def item(self) -> Any:
        """The item that the message names."""
        return self.failure.item


def _unpickle_item_error(message: str, failures: tuple[Failure, ...]) -> ItemError:
    error = ItemError(message, failures)
    error.__cause__ = failures[0].error if failures else None
    return error


def item_error(where: str, failures: list[Failure], lead: str = "") -> ItemError:
    """Name the first of `failures`. `where` is as "Item 3 of 'score'"."""
    first = failures[0]
    tries = f" {first.attempts} times" if first.attempts > 1 else ""
    message = f"{lead}{where} {first._named()} failed{tries}: {summary(first.error)}"
    error = ItemError(message, tuple(failures))
    error.__cause__ = first.error
    if first.traceback and first.error.__traceback__ is None and first.error.__cause__ is None:
        first.error.__cause__ = RemoteTraceback(first.traceback)
    for note in getattr(first.error, "__notes__", ()):
        error.add_note(str(note))
    if first.output:
        error.add_note(f"Its last output:\n{first.output.rstrip()}")
    return error


def retry_delay(first_delay: float, attempts: int) -> float:
    """Return the seconds to wait after so many failed attempts."""
    return min(first_delay * 2.0 ** min(attempts - 1, 30), max(first_delay, _LONGEST_DELAY))


class _Brief(reprlib.Repr):
    def repr_instance(self, x: Any, level: int) -> str:
        shape = getattr(x, "shape", ())
        if isinstance(shape, tuple) and shape:
            return f"{type(x).__name__} of shape {shape}"
        if is_a(x, "xarray", "Dataset"):
            return f"Dataset of sizes {dict(x.sizes)}"
        return " ".join(super().repr_instance(x, level).split())


_brief = _Brief()
_brief.maxstring = _brief.maxother = 200
_brief.maxlevel = 3


def describe(item: Any) -> str:
    """Name an item in one short line, which keeps the ends of its paths."""
    text = _brief.repr(item)
    return text if len(text) <= 400 else f"{text[:150]}...{text[-247:]}"
