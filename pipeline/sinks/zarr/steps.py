"""A chain of transforms, applied to one sample."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from shoal._errors import InputError
from shoal.pipeline.errors import describe
from shoal.pipeline.introspect.linked import linked
from shoal.pipeline.sinks.zarr.schema import Fields, RowError, checked_row, nested
from shoal.pipeline.worker.copying.shared_inputs import SharedInputs

Row = dict[str, np.ndarray]


class Step(NamedTuple):
    name: str
    fn: Callable[..., Any]
    fields: Fields
    seed: int | None
    keywords: dict[str, Any]


def rows_of(steps: Sequence[Step], samples: Iterable[tuple[Any, int]]) -> Iterator[Row]:
    """Yield the last step's rows for samples and their positions. An error names its sample."""
    chain = [(step, _Keywords(step)) for step in steps]
    for sample, position in samples:
        try:
            yield from _apply(chain, (position,), sample)
        except RowError as error:
            raise InputError(f"For sample {position} ({describe(sample)}), {error}.") from None
        except Exception as error:
            error.add_note(f"In sample {position} ({describe(sample)})")
            raise
    for _, keywords in chain:
        keywords.check()


class _Keywords:
    """A step's keywords, which each call gets as they were given."""

    def __init__(self, step: Step) -> None:
        given = {(name,): value for name, value in linked(step.keywords).items()}
        self._name, self._copies = step.name, SharedInputs(given, protect=True).new_copies()
        self._calls, self._due = 0, 0.0

    def for_call(self) -> dict[str, Any]:
        if monotonic() >= self._due:
            self.check()
        self._calls += 1
        values = self._copies.for_item()
        return {name[0] if type(name) is tuple else name: x for name, x in values.items()}

    def check(self) -> None:
        if self._calls and self._copies.have_changed() and self._calls > 1:
            raise InputError(
                f"{self._name!r} has changed one of its keyword arguments, and later samples may "
                "have seen that. Have it change a copy."
            )
        self._calls, self._due = 0, monotonic() + self._copies.unchecked_seconds()


def as_sample(row: Row) -> dict[str, Any]:
    """Return a row as it would be read back from a store."""
    return nested({path: value.copy()[()] for path, value in row.items()})


def _apply(
    steps: list[tuple[Step, _Keywords]], spawn_key: tuple[int, ...], sample: Any
) -> Iterator[Row]:
    step, keywords = steps[0][0], steps[0][1].for_call()
    if step.seed is not None:
        rng = np.random.default_rng(np.random.SeedSequence(step.seed, spawn_key=spawn_key))
        keywords = {**keywords, "rng": rng}
    result = step.fn(sample, **keywords)
    if hasattr(result, "iloc"):  # A Series is one row, and a DataFrame many.
        result = result.to_dict("records") if result.ndim == 2 else result.to_dict()
    is_many = isinstance(result, Iterable) and not isinstance(result, Mapping | str | np.ndarray)
    for number, given in enumerate(result if is_many else () if result is None else [result]):
        try:
            row = checked_row(step.fields, given)
        except RowError as error:
            where = f"row {number} of {step.name!r}" if is_many else repr(step.name)
            raise RowError(f"in {where}, {error}") from None
        if len(steps) == 1:
            yield row
        else:
            yield from _apply(steps[1:], (*spawn_key, number), as_sample(row))
