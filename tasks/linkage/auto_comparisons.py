"""Choosing comparisons from the values in the columns. A column's name plays no part."""

from collections.abc import Collection, Hashable
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shoal.cluster.errors import InputError
from shoal.pipeline.data.tables import find_column
from shoal.tasks.linkage.columns import Column, Tables
from shoal.tasks.linkage.comparisons import Comparison, Exact, Numeric, String
from shoal.tasks.linkage.profiles import Profile, spread

#: With fewer records, constant, unique or dependent columns may be so by chance.
_ENOUGH_RECORDS = 50
_MOST_COLUMNS = 24
_LONGEST_TEXT = 150


def choose_comparisons(
    tables: Tables, excluded: Collection[Hashable]
) -> tuple[list[Comparison], dict[Hashable, str]]:
    """Return comparisons, and the reason for each column that is left out.

    `excluded` has labels of either table that must not be evidence.
    """
    profiles, left_out = _shared_columns(tables, excluded)
    # The model adds up the columns' evidence, so columns that say the same thing would count twice.
    for find_fault in (_uninformative, _repeats_others, _follows_another):
        for profile in sorted(profiles, key=lambda profile: (-profile.chance, profile.filled)):
            others = [other for other in profiles if other is not profile]
            if reason := find_fault(profile, others, tables):
                profiles.remove(profile)
                left_out[profile.name] = reason
    for profile in sorted(profiles, key=lambda p: (-round(p.filled, 1), p.chance))[_MOST_COLUMNS:]:
        profiles.remove(profile)
        left_out[profile.name] = f"{_MOST_COLUMNS} other columns say more"
    if not profiles:
        reasons = "; ".join(f"{name!r}: {why}" for name, why in list(left_out.items())[:6])
        raise InputError(f"There is no column to compare ({reasons or 'the table has no other'}).")
    if len(profiles) == 1 and profiles[0].digits > 0.4:  # Nothing else can confirm a near miss.
        only = profiles[0]
        return [Exact(only.name, clean="text", placeholders=only.placeholders)], left_out
    return [_comparison(profile, profiles, tables) for profile in profiles], left_out


def _shared_columns(
    tables: Tables, excluded: Collection[Hashable]
) -> tuple[list[Profile], dict[Hashable, str]]:
    profiles, left_out = [], {}
    unmatched = [name for name in tables.right.columns if name not in excluded]
    for name in tables.left.columns:
        if name in excluded:
            continue
        try:
            unmatched.remove(find_column(tables.right, name, "right"))
        except ValueError:
            left_out[name] = "only in the left table"
            continue
        if any(map(_holds_containers, tables.series(name))):
            left_out[name] = "holds lists or other objects"
        else:
            profiles.append(_profile(name, tables.column(name, clean="text")))
    return profiles, left_out | dict.fromkeys(unmatched, "only in the right table")


def _profile(name: Hashable, column: Column) -> Profile:
    """Blank a value such as "unknown", far commoner than any other in a column of many values."""
    counts = np.bincount(column.pooled() + 1)[1:]
    if len(counts) >= _ENOUGH_RECORDS:
        runner_up, commonest = np.partition(counts, -2)[-2:]
        if commonest > 10 * runner_up and commonest > counts.sum() / 20:
            placeholders = (column.values[int(counts.argmax())].as_py(),)
            return Profile(name, column.without(placeholders, None), placeholders)
    return Profile(name, column)


def _holds_containers(side: pd.Series) -> bool:
    return side.dtype == object and not all(map(pd.api.types.is_scalar, side))


def _uninformative(profile: Profile, others: list[Profile], tables: Tables) -> str | None:
    if profile.filled == 0 and len(tables.left) and len(tables.right):
        return "empty"
    if _counts_rows(profile, tables):
        return "numbers the rows"
    if tables.records < _ENOUGH_RECORDS or not others:
        return None
    if profile.filled < 0.25 * max(other.filled for other in others):
        return "mostly empty"
    if len(profile.column.values) == 1:
        return "has one value"
    unique = len(profile.column.values) == (profile.column.pooled() >= 0).sum()
    if unique and (profile.digits > 0.25 or (profile.digits > 0.1 and profile.words < 1.5)):
        return "a code that no two records share"
    if profile.length > _LONGEST_TEXT >= min(other.length for other in others):
        return "long text"
    return None


def _counts_rows(profile: Profile, tables: Tables) -> bool:
    """Tell 1, 2, 3 or A1, A2, A3, in any order and with few gaps, in every table."""
    if profile.digits == 0 or tables.records < 3:
        return False
    for side in profile.column[: 1 if tables.single else 2]:
        if side.min(initial=0) < 0 or len(pd.unique(side)) < len(side):
            return False
        parts = pc.extract_regex(
            profile.column.values.take(side), r"^(?P<stem>\D*)(?P<number>\d{1,18})$"
        )
        if parts.null_count or len(parts.field("stem").unique()) != 1:
            return False
        numbers = parts.field("number").cast(pa.int64()).to_numpy()
        if np.ptp(numbers) >= 1.25 * len(side):
            return False
    return True


def _repeats_others(profile: Profile, others: list[Profile], tables: Tables) -> str | None:
    for other in others:
        if np.array_equal(profile.codes, other.codes) and profile.sample.equals(other.sample):
            return f"a copy of {other.name}"
    if _is_handle(profile, tables):
        return None
    parts = [str(other.name) for other in others if profile.contains(other)]
    return f"repeats {' and '.join(parts)}" if len(parts) > 1 else None


def _is_handle(profile: Profile, tables: Tables) -> bool:
    """Tell text that is written without spaces, such as e-mail addresses and user names."""
    values = tables.series(profile.name)[0].dropna()
    sample = [str(value).strip() for value in values.iloc[spread(len(values), 500)]]
    return profile.digits < 0.4 and sum(" " in value for value in sample) < 0.1 * len(sample)


def _follows_another(profile: Profile, others: list[Profile], tables: Tables) -> str | None:
    """Tell a column such as a town, on which different people agree once their postcodes do."""
    if tables.records < _ENOUGH_RECORDS:
        return None
    for leader in others:
        if leader.mates < 2 or leader.chance > profile.chance:
            continue
        strength = leader.predicts(profile)
        if strength < 0.5:
            continue
        # If those who share the leader's value were the same entity, they would share others too.
        witnesses = [w for w in others if w is not leader and w.chance < 2 * leader.chance]
        if witnesses and median(map(leader.predicts, witnesses)) < strength / 3:
            return f"follows from {leader.name}"
    return None


def _comparison(profile: Profile, chosen: list[Profile], tables: Tables) -> Comparison:
    name, length = profile.name, profile.length
    if profile.digits > 0.5 and (numeric := _measurement(name, tables)):
        return numeric
    text: dict[str, Any] = {"clean": "text", "placeholders": profile.placeholders}
    is_category = len(profile.column.values) <= 12 and tables.records >= _ENOUGH_RECORDS
    if length < (3.5 if profile.digits > 0.5 else 2) or is_category:
        return Exact(name, **text)
    if _is_handle(profile, tables) and any(map(profile.borrows_from, chosen)):
        return Exact(name, **text)  # Namesakes have similar e-mail addresses.
    if profile.digits > 0.4 and length < 25:
        slips = (1.5, 2.5) if length > 5.5 else (1.5,)  # A code or a date: one typing slip, or two.
        return String(name, cuts=[round(1 - slip / length, 2) for slip in slips], **text)
    if profile.words < 1.8 and length < 15:
        return String(name, "jaro_winkler", **text)
    return String(name, cuts=(0.85, 0.7, 0.5), **text)


def _measurement(name: Hashable, tables: Tables) -> Numeric | None:
    """Compare numbers with fractions by their difference. Whole numbers are more often codes."""
    try:
        numbers = np.concatenate(tables.numbers(name))
    except InputError:
        return None
    values, counts = np.unique(numbers[np.isfinite(numbers)], return_counts=True)
    if len(values) < 2 or (values % 1 != 0).mean() < 0.25:
        return None
    low, high = np.quantile(values, [0.25, 0.75])
    zero_is_blank = values[counts.argmax()] == 0 and counts.max() > max(2, counts.sum() / 20)
    scale = float(f"{(high - low) / 200:.1g}")
    return Numeric(name, scale=scale, cuts=(0.5,), placeholders=[0] * int(zero_is_blank))
