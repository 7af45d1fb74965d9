"""What a sample cannot tell of a column: whether any value repeats, and whether all are numbers."""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shoal._errors import InputError
from shoal.tasks.linkage.auto.profiles import Profile
from shoal.tasks.linkage.comparisons.definitions import Numeric
from shoal.tasks.linkage.encoding.amounts import has_unit, is_amount
from shoal.tasks.linkage.encoding.tables import Tables

_LEAST_AMOUNTS = 0.85


class Doubt(NamedTuple):
    """A column of which all rows must be asked."""

    column: Hashable
    right: Hashable
    clean: str
    may_be_unique: bool
    may_be_numbers: bool
    has_units: bool


class Census(NamedTuple):
    """The answers. The defaults are those for a column that is not in doubt."""

    #: Whether it holds codes, and no two records share one.
    is_unique: bool = False
    #: How to compare it, if it holds measurements.
    numeric: Numeric | None = None
    #: Its largest magnitude, if it is written as finely as a coordinate is.
    extent: float = np.inf


def doubt_about(profile: Profile, sample: Tables) -> Doubt | None:
    """Say what must be asked of all of a column's rows."""
    is_code = profile.digits > 0.25 or (profile.digits > 0.1 and profile.words < 1.5)
    may_be_unique = is_code and profile.mean_repeats == 0
    amounts = [text for text in profile.written if is_amount(text)]
    has_units = sum(map(has_unit, amounts)) > len(amounts) / 2
    may_be_numbers = (
        profile.clean == "text"
        and len(amounts) > _LEAST_AMOUNTS * len(profile.written)
        and (has_units or any("." in text or "," in text for text in amounts))
        and _numbers(sample, profile.name, profile.right).size > 0
    )
    doubt = Doubt(
        profile.name, profile.right, profile.clean, may_be_unique, may_be_numbers, has_units
    )
    return doubt if may_be_unique or may_be_numbers else None


def take_census(doubt: Doubt, tables: Tables) -> Census:
    """Settle a doubt, given the whole of its column."""
    if doubt.may_be_numbers:
        numbers = _numbers(tables, doubt.column, doubt.right)
        has_strays = not _numbers(tables, doubt.column, doubt.right, lenient=False).size
        plain = Numeric(doubt.column, right=doubt.right, lenient=has_strays)
        if numeric := _measurement(numbers, plain, doubt.has_units):
            numbers = np.unique(numbers[~np.isnan(numbers) & (numbers != 0)])
            is_fine = (np.round(numbers, 2) != numbers).mean() > 0.5
            return Census(False, numeric, float(np.abs(numbers).max()) if is_fine else np.inf)
    if not doubt.may_be_unique:
        return Census()
    return Census(bool(tables.column(*doubt[:3]).counts().max(initial=0) < 2))


def _numbers(tables: Tables, column: Hashable, right: Hashable, lenient: bool = True) -> np.ndarray:
    """Return none if they cannot be read."""
    try:
        return np.concatenate(tables.numbers(column, right, lenient))
    except InputError:
        return np.zeros(0)


def _measurement(numbers: np.ndarray, plain: Numeric, has_units: bool) -> Numeric | None:
    """Compare amounts by their difference. Whole numbers with no unit are more often codes."""
    values, counts = np.unique(numbers[np.isfinite(numbers)], return_counts=True)
    if len(values) < 2 or ((values % 1 != 0).mean() < 0.25 and not has_units):
        return None
    low, high = np.quantile(values, [0.25, 0.75])
    zero_is_blank = values[counts.argmax()] == 0 and counts.max() > max(2, counts.sum() / 20)
    numeric = replace(plain, placeholders=[0] * int(zero_is_blank))
    if values[0] >= 0 and high > 3 * low:  # Amounts of all sizes, such as prices, differ by shares.
        return replace(numeric, relative=True, scale=0.25)
    return replace(numeric, scale=float(f"{(high - low) / 200:.1g}"), cuts=(0.5,))
