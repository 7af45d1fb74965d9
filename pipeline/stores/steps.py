"""A chain of transforms, applied to one sample."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from shoal.pipeline.errors import InputError, describe
from shoal.pipeline.stores.schema import Fields, Misfit, checked_row, nested

Row = dict[str, np.ndarray]


class Step(NamedTuple):
    name: str
    fn: Callable[..., Any]
    fields: Fields
    seed: int | None
    keywords: dict[str, Any]


def rows_of(steps: Sequence[Step], position: int, sample: Any) -> Iterator[Row]:
    """Yield the last step's rows for one sample. An error says which sample it was."""
    try:
        yield from _through(steps, (position,), sample)
    except Misfit as misfit:
        raise InputError(f"For sample {position} ({describe(sample)}), {misfit}.") from None
    except Exception as error:
        error.add_note(f"In sample {position} ({describe(sample)})")
        raise


def as_sample(row: Row) -> dict[str, Any]:
    """Return a row as it would be read back from a store."""
    return nested({path: value.copy()[()] for path, value in row.items()})


def _through(steps: Sequence[Step], lineage: tuple[int, ...], sample: Any) -> Iterator[Row]:
    step, keywords = steps[0], steps[0].keywords
    if step.seed is not None:
        rng = np.random.default_rng(np.random.SeedSequence(step.seed, spawn_key=lineage))
        keywords = {**keywords, "rng": rng}
    result = step.fn(sample, **keywords)
    if hasattr(result, "iloc"):  # A Series is one row, and a DataFrame many.
        result = result.to_dict("records") if result.ndim == 2 else result.to_dict()
    is_many = isinstance(result, Iterable) and not isinstance(result, Mapping | str | np.ndarray)
    for number, given in enumerate(result if is_many else () if result is None else [result]):
        try:
            row = checked_row(step.fields, given)
        except Misfit as misfit:
            where = f"row {number} of {step.name!r}" if is_many else repr(step.name)
            raise Misfit(f"in {where}, {misfit}") from None
        if len(steps) == 1:
            yield row
        else:
            yield from _through(steps[1:], (*lineage, number), as_sample(row))
