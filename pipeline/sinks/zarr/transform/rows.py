"""A chain of transforms as the builder's steps, which give the rows of a block's samples."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from shoal._errors import InputError
from shoal.pipeline.errors import describe
from shoal.pipeline.introspect.linked import linked
from shoal.pipeline.sinks.zarr.transform.schema import Fields, RowError, checked_row, nested
from shoal.pipeline.worker import functions
from shoal.pipeline.worker.copying.shared_inputs import SharedInputs

Row = dict[str, np.ndarray]


class Step(NamedTuple):
    """One transform, with the keywords that it was called with."""

    name: str
    fn: Callable[..., Any]
    fields: Fields
    seed: int | None
    keywords: dict[str, Any]


def rows_of(steps: Sequence[Step], samples: Iterable[tuple[Any, int]]) -> Iterator[Row]:
    """Yield the last step's rows for samples and their positions. An error names its sample."""
    calls = [_FlatMap(step) for step in steps]
    for sample, position in samples:
        try:
            yield from calls[0].rows(sample, (position,), calls[1:])
        except RowError as error:
            raise InputError(f"For sample {position} ({describe(sample)}), {error}.") from None
        except Exception as error:
            error.add_note(f"In sample {position} ({describe(sample)})")
            raise
    for call in calls:
        call.check_keywords()


def as_sample(row: Row) -> dict[str, Any]:
    """Return a row as it would be read back from a store."""
    return nested({path: value.copy()[()] for path, value in row.items()})


class _FlatMap:
    """Samples are records, so they have the positions, seeds and shared inputs of a `flat_map`."""

    def __init__(self, step: Step) -> None:
        names = tuple((keyword, (keyword,)) for keyword in step.keywords)  # So they are writable.
        own = functions.Step(step.fn, seed=step.seed, shared=names)  # type: ignore[arg-type]
        self._step, self._call = step, functions.StepCall(own, 0, protects=False)
        keywords = linked({name: step.keywords[keyword] for keyword, name in names})
        self._inputs = SharedInputs(keywords, protect=True).new_copies()
        self._unchecked, self._due = 0, 0.0

    def rows(
        self, sample: Any, position: tuple[int, ...], later: list["_FlatMap"]
    ) -> Iterator[Row]:
        if monotonic() >= self._due:
            self.check_keywords()
        self._unchecked += 1
        result = self._call((sample,), position, self._inputs.for_item())
        for number, row in enumerate(_checked_rows(self._step, result)):
            if later:
                yield from later[0].rows(as_sample(row), (*position, number), later[1:])
            else:
                yield row

    def check_keywords(self) -> None:
        """Rows that are written cannot be made again, as a stage's results can."""
        if self._unchecked and self._inputs.have_changed() and self._unchecked > 1:
            raise InputError(
                f"{self._step.name!r} has changed one of its keyword arguments, and later samples "
                "may have seen that. Have it change a copy."
            )
        self._unchecked, self._due = 0, monotonic() + self._inputs.unchecked_seconds()


def _checked_rows(step: Step, result: Any) -> Iterator[Row]:
    if hasattr(result, "iloc"):  # A Series is one row, and a DataFrame many.
        result = result.to_dict("records") if result.ndim == 2 else result.to_dict()
    is_many = isinstance(result, Iterable) and not isinstance(result, Mapping | str | np.ndarray)
    for number, given in enumerate(result if is_many else () if result is None else [result]):
        try:
            yield checked_row(step.fields, given)
        except RowError as error:
            where = f"row {number} of {step.name!r}" if is_many else repr(step.name)
            raise RowError(f"in {where}, {error}") from None
