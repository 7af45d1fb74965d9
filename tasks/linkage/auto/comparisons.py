"""Choosing comparisons from the values in the columns. A column's name plays no part."""

from collections.abc import Collection, Hashable
from dataclasses import replace
from itertools import pairwise
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shoal._errors import InputError
from shoal.tasks.linkage.auto import columns
from shoal.tasks.linkage.auto.columns import ENOUGH_RECORDS
from shoal.tasks.linkage.auto.profiles import Profile
from shoal.tasks.linkage.comparisons.definitions import Comparison, Exact, Geo, Numeric, Set, String
from shoal.tasks.linkage.encoding.tables import Column, Tables

_MOST_COLUMNS = 24
# Finding the columns that follow from others takes the square of their number.
_MOST_RIVALS = 3 * _MOST_COLUMNS
_LONGEST_TEXT = 150
_MANY_RECORDS = 200_000


def choose_comparisons(
    whole: Tables, excluded: Collection[Hashable]
) -> tuple[list[Comparison], dict[Hashable, str]]:
    """Return comparisons, and the reason for each column that is left out.

    `excluded` has labels of either table that must not be evidence.
    """
    columns.check_width(whole, excluded)
    tables = whole.sample()
    pairs, left_out = columns.pair_columns(tables, excluded)
    sets: list[Comparison] = []
    for name, right in list(pairs):
        sides = tables.series(name, right)
        if any(map(columns.holds_containers, sides)):
            pairs.remove((name, right))
            if all(map(columns.holds_sets, sides)):
                sets.append(Set(name, right=right, clean="text"))
            else:
                left_out[name] = "holds objects that are not text, numbers, dates or lists"
    profiles = tables.each(lambda names: columns.profile_of(names, tables), pairs)
    # The model adds up the columns' evidence, so columns that say the same thing would count twice.
    for find_fault in (_uninformative, _repeats_others, _follows_another):
        if find_fault is not _uninformative:
            left_out |= _drop_weakest(profiles, _MOST_RIVALS)
        for profile in sorted(profiles, key=lambda profile: (-profile.chance, profile.filled)):
            others = [other for other in profiles if other is not profile]
            if reason := find_fault(profile, others, whole):
                profiles.remove(profile)
                left_out[profile.name] = reason
    left_out |= _drop_weakest(profiles, _MOST_COLUMNS)
    if not profiles and not sets:
        reasons = "; ".join(f"{name!r}: {why}" for name, why in list(left_out.items())[:6])
        raise InputError(f"There is no column to compare ({reasons or 'the table has no other'}).")
    chosen = [_comparison(profile, profiles, whole) for profile in profiles]
    return [*_with_places(chosen, whole), *sets], left_out


def _drop_weakest(profiles: list[Profile], most: int) -> dict[Hashable, str]:
    weakest = sorted(profiles, key=lambda each: (-round(each.filled, 1), each.chance))[most:]
    for profile in weakest:
        profiles.remove(profile)
    return {profile.name: f"{most} other columns say more" for profile in weakest}


def _uninformative(profile: Profile, others: list[Profile], tables: Tables) -> str | None:
    if profile.filled == 0 and len(tables.left) and len(tables.right):
        return "empty"
    if _counts_rows(profile, tables):
        return "numbers the rows"
    if tables.records < ENOUGH_RECORDS or not others:
        return None
    if profile.filled < 0.25 * max(other.filled for other in others):
        return "mostly empty"
    if len(profile.column.values) == 1:
        return "has one value"
    is_code = profile.digits > 0.25 or (profile.digits > 0.1 and profile.words < 1.5)
    is_code = is_code and profile.mean_repeats == 0 and not _measurement(profile, tables)
    # A sample can lack the repeats of a large table, so all rows are asked.
    if is_code and _whole_column(profile, tables).counts().max(initial=0) < 2:
        return "a code that no two records share"
    if profile.length > _LONGEST_TEXT >= min(other.length for other in others):
        return "long text"
    return None


def _whole_column(profile: Profile, tables: Tables) -> Column:
    return tables.column(profile.name, profile.right, profile.clean)


def _counts_rows(profile: Profile, tables: Tables) -> bool:
    """Tell 1, 2, 3 or A1, A2, A3, in any order and with few gaps, in every table."""
    if profile.digits == 0 or tables.records < 3:
        return False
    for side, frame in zip(profile.column[:2], tables.frames, strict=False):
        if side.min(initial=0) < 0 or len(pd.unique(side)) < len(side):
            return False
        parts = pc.extract_regex(
            profile.column.values.take(side), r"^(?P<stem>\D*)(?P<number>\d{1,18})$"
        )
        if parts.null_count or len(parts.field("stem").unique()) != 1:
            return False
        numbers = parts.field("number").cast(pa.int64()).to_numpy()
        if np.ptp(numbers) >= 1.25 * len(frame):
            return False
    return True


def _repeats_others(profile: Profile, others: list[Profile], tables: Tables) -> str | None:
    for other in others:
        if np.array_equal(profile.codes, other.codes) and profile.sample.equals(other.sample):
            return f"a copy of {other.name}"
    if profile.is_handle:
        return None
    parts = [str(other.name) for other in others if profile.contains(other)]
    return f"repeats {' and '.join(parts)}" if len(parts) > 1 else None


def _follows_another(profile: Profile, others: list[Profile], tables: Tables) -> str | None:
    """Tell a column such as a town, on which different people agree once their postcodes do."""
    if tables.records < ENOUGH_RECORDS:
        return None
    for leader in others:
        repeats = leader.mean_repeats * tables.records / len(leader.codes)
        if repeats < 2 or leader.chance > profile.chance:
            continue
        strength = leader.predicts(profile)
        # Two measurements may be the coordinates of one place, which are compared as one.
        if strength < 0.5 or (_measurement(profile, tables) and _measurement(leader, tables)):
            continue
        # If those who share the leader's value were the same entity, they would share others too.
        witnesses = [w for w in others if w is not leader and w.chance < 2 * leader.chance]
        if witnesses and median(map(leader.predicts, witnesses)) < strength / 3:
            return f"follows from {leader.name}"
    return None


def _comparison(profile: Profile, chosen: list[Profile], tables: Tables) -> Comparison:
    name, length = profile.name, profile.length
    text: Any = {option: getattr(profile, option) for option in ("right", "clean", "placeholders")}
    if len(chosen) == 1 and profile.digits > 0.4:  # Nothing else can confirm a near miss.
        return Exact(name, **text)
    may_be_number = profile.digits > 0.5 and profile.clean == "text"
    if may_be_number and (numeric := _measurement(profile, tables)):
        return numeric
    is_category = len(profile.column.values) <= 12 and tables.records >= ENOUGH_RECORDS
    if length < (3.5 if profile.digits > 0.5 else 2) or is_category:
        return Exact(name, **text)
    if profile.is_handle and any(map(profile.borrows_from, chosen)):
        return Exact(name, **text)  # Namesakes have similar e-mail addresses.
    # A code or a date: one typing slip, or two.
    if profile.digits > (0.25 if length < 10 else 0.4) and length < 25:
        return String(name, edits=(1, 2) if length > 5.5 else (1,), **text)
    if profile.words < 1.8 and length < 15:
        return String(name, "jaro_winkler", **text)
    # TF-IDF forgives words that move or go, but needs records to learn which are common. Its
    # vectors are large, so a great many short phrases are better served by edit distance.
    is_wordy = profile.words > 2 and (tables.records <= _MANY_RECORDS or profile.words > 4)
    if is_wordy and tables.records >= ENOUGH_RECORDS:
        return String(name, "tfidf", **text)
    return String(name, cuts=(0.85, 0.7, 0.5), **text)


def _measurement(profile: Profile, tables: Tables) -> Numeric | None:
    """Compare numbers with fractions by their difference. Whole numbers are more often codes."""
    if not any("." in text or "," in text for text in profile.written):
        return None
    try:
        numbers = np.concatenate(tables.numbers(profile.name, profile.right))
    except InputError:
        return None
    values, counts = np.unique(numbers[np.isfinite(numbers)], return_counts=True)
    if len(values) < 2 or (values % 1 != 0).mean() < 0.25:
        return None
    low, high = np.quantile(values, [0.25, 0.75])
    zero_is_blank = values[counts.argmax()] == 0 and counts.max() > max(2, counts.sum() / 20)
    numeric = Numeric(profile.name, right=profile.right, placeholders=[0] * int(zero_is_blank))
    if values[0] >= 0 and high > 3 * low:  # Amounts of all sizes, such as prices, differ by shares.
        return replace(numeric, relative=True, scale=0.25)
    return replace(numeric, scale=float(f"{(high - low) / 200:.1g}"), cuts=(0.5,))


def _with_places(chosen: list[Comparison], tables: Tables) -> list[Comparison]:
    """Join two neighbouring columns of finely written angles, which would count a place twice."""

    def is_angle(each: Comparison, most: float) -> bool:
        if not isinstance(each, Numeric):
            return False
        values = np.concatenate(tables.numbers(each.column, each.right))
        values = values[~np.isnan(values) & (values != 0)]
        return np.abs(values).max() <= most and (np.round(values, 2) != values).mean() > 0.5

    for at, (first, second) in enumerate(pairwise(chosen)):
        for north, east in [(first, second), (second, first)]:
            if is_angle(north, 90) and is_angle(east, 180):
                names: Any = {"right": north.right, "right_longitude": east.right}
                place = Geo(north.column, east.column, placeholders=[0], **names)
                return [*chosen[:at], place, *_with_places(chosen[at + 2 :], tables)]
    return chosen
