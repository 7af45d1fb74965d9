"""Choosing comparisons from the values in the columns. A column's name plays no part.

A column is left out if it is empty, mostly empty beside a fuller one, constant, a row number or a
code that no two records share. So is one whose evidence would count twice: a copy, one that
contains two others, or one that follows from another, as a town does from its postcode.

E-mail addresses and user names that borrow from another column are compared exactly, since
namesakes have similar ones.
"""

from collections.abc import Callable, Collection, Hashable, Sequence
from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shoal._errors import InputError
from shoal.tasks.linkage.auto import columns
from shoal.tasks.linkage.auto.census import Census, Doubt, doubt_about
from shoal.tasks.linkage.auto.columns import ENOUGH_RECORDS, LONG_TEXT
from shoal.tasks.linkage.auto.moved import as_one, find_swapped
from shoal.tasks.linkage.auto.pairing import pair_columns
from shoal.tasks.linkage.auto.profiles import Profile
from shoal.tasks.linkage.auto.whole_records import unpaired_text, whole_records
from shoal.tasks.linkage.comparisons.definitions import (
    Comparison,
    Date,
    Exact,
    Geo,
    Numeric,
    Set,
    String,
    columns_of,
)
from shoal.tasks.linkage.comparisons.roles import is_about_phrases
from shoal.tasks.linkage.encoding.joined import Joined
from shoal.tasks.linkage.encoding.tables import Size, Tables

_MOST_COLUMNS = 24
# Finding the columns that follow from others takes the square of their number.
_MOST_RIVALS = 3 * _MOST_COLUMNS
_MANY_RECORDS = 200_000
# The vectors of long text take about ten bytes a character.
_MOST_CHARACTERS = 50_000_000
_LEAST_VALID_DATES = 0.99


class Draft(NamedTuple):
    """The columns that might be compared, as a sample shows them."""

    profiles: list[Profile]
    sets: list[Comparison]
    left_out: dict[Hashable, str]
    doubts: list[Doubt]
    #: Each table's columns of text that the other lacks.
    unpaired: list[list[Profile]]


class _Whole(NamedTuple):
    """What is known of all the rows."""

    size: Size
    censuses: dict[Hashable, Census]

    def of(self, column: Hashable) -> Census:
        return self.censuses.get(column, Census())


_Fault = Callable[[Profile, list[Profile], _Whole], str | None]


def draft_comparisons(sample: Tables, excluded: Collection[Hashable]) -> Draft:
    """Profile the columns. `excluded` has labels of either table that must not be evidence."""
    columns.check_width(sample, excluded)
    pairs, left_out = pair_columns(sample, excluded)
    unpaired = unpaired_text(sample, list(left_out))
    sets: list[Comparison] = []
    for name, right in list(pairs):
        sides = sample.series(name, right)
        if any(map(columns.holds_containers, sides)):
            pairs.remove((name, right))
            if all(map(columns.holds_sets, sides)):
                sets.append(Set(name, right=right, clean="text"))
            else:
                left_out[name] = "holds objects that are not text, numbers, dates or lists"
    profiles = sample.each(lambda names: columns.profile_of(names, sample), pairs)
    for profile in [each for each in profiles if _counts_rows(each, sample.whole)]:
        profiles.remove(profile)
        left_out[profile.name] = "numbers the rows"
    doubts = [doubt for profile in profiles if (doubt := doubt_about(profile, sample))]
    return Draft(profiles, sets, left_out, doubts, unpaired)


def choose_comparisons(
    draft: Draft, censuses: Sequence[Census], size: Size
) -> tuple[list[Comparison], dict[Hashable, str]]:
    """Return comparisons, and the reason for each column that is left out.

    There is a census for each of the draft's doubts.
    """
    profiles, left_out = list(draft.profiles), dict(draft.left_out)
    whole = _Whole(size, dict(zip((x.column for x in draft.doubts), censuses, strict=True)))
    # The model adds up the columns' evidence, so columns that say the same thing would count twice.
    left_out |= _drop(profiles, _uninformative, whole)
    left_out |= _drop_weakest(profiles, _MOST_RIVALS)
    left_out |= _drop(profiles, _repeats_others, whole)
    texts = [each for each in profiles if _is_short_text(each, whole)]
    followers = _drop(profiles, _follows_another, whole)
    left_out |= followers
    left_out |= _drop_weakest(profiles, _MOST_COLUMNS)
    if not profiles and not draft.sets:
        reasons = "; ".join(f"{name!r}: {why}" for name, why in list(left_out.items())[:6])
        raise InputError(f"There is no column to compare ({reasons or 'the table has no other'}).")
    chosen = [_comparison(profile, profiles, whole) for profile in profiles]
    records = whole_records(texts, draft.unpaired) if _has_phrases(chosen, profiles, size) else []
    if not records and size.records <= _MANY_RECORDS and (swapped := find_swapped(profiles)):
        chosen = [x for x, profile in zip(chosen, profiles, strict=True) if profile not in swapped]
        chosen.insert(0, as_one(*swapped))
    read = {name for each in records for use in columns_of(each)[0] for name in Joined.parts(use)}
    # After those of whole records a comparison is secondary, so a follower cannot count twice.
    records += [_comparison(x, texts, whole) for x in texts if x.name in followers.keys() & read]
    left_out = {name: why for name, why in left_out.items() if name not in read}
    return [*_with_places(chosen, whole), *draft.sets, *records], left_out


def _drop(profiles: list[Profile], find_fault: _Fault, whole: _Whole) -> dict[Hashable, str]:
    reasons = {}
    for profile in sorted(profiles, key=lambda profile: (-profile.chance, profile.filled)):
        if reason := find_fault(profile, [x for x in profiles if x is not profile], whole):
            profiles.remove(profile)
            reasons[profile.name] = reason
    return reasons


def _has_phrases(chosen: list[Comparison], profiles: list[Profile], size: Size) -> bool:
    """Say whether phrases hold much of the evidence, or all that some rows of two tables have."""
    if size.records < ENOUGH_RECORDS:
        return False
    lone = (x for x in profiles if sum(map(x.stands_beside, profiles)) == 1)
    if not size.single and any(profile.words >= 1.8 for profile in lone):
        return True
    return is_about_phrases(chosen, [profile.chance for profile in profiles], size.records)


def _is_short_text(profile: Profile, whole: _Whole) -> bool:
    is_measured = profile.clean == "date" or whole.of(profile.name).numeric
    return not is_measured and profile.length <= LONG_TEXT


def _drop_weakest(profiles: list[Profile], most: int) -> dict[Hashable, str]:
    weakest = sorted(profiles, key=lambda each: (-round(each.filled, 1), each.chance))[most:]
    for profile in weakest:
        profiles.remove(profile)
    return {profile.name: f"{most} other columns say more" for profile in weakest}


def _uninformative(profile: Profile, others: list[Profile], whole: _Whole) -> str | None:
    if profile.filled == 0 and all(whole.size.rows):
        return "empty"
    if whole.size.records < ENOUGH_RECORDS or not others:
        return None
    # Rows of another kind may fill only this column, and not the fuller ones.
    if any(profile.filled < 0.25 * x.filled and profile.stands_beside(x) for x in others):
        return "mostly empty"
    if len(profile.column.values) == 1:
        return "has one value"
    if whole.of(profile.name).is_unique:
        return "a code that no two records share"
    is_long = profile.length > LONG_TEXT >= min(other.length for other in others)
    if is_long and profile.length * whole.size.records > _MOST_CHARACTERS:
        return "too much long text"
    return None


def _counts_rows(profile: Profile, size: Size) -> bool:
    """Tell 1, 2, 3 or A1, A2, A3, in any order and with few gaps, in every table."""
    if profile.digits == 0 or size.records < 3:
        return False
    for side, rows in zip(profile.column[:2], size.rows, strict=False):
        if side.min(initial=0) < 0 or len(pd.unique(side)) < len(side):
            return False
        parts = pc.extract_regex(
            profile.column.values.take(side), r"^(?P<stem>\D*)(?P<number>\d{1,18})$"
        )
        if parts.null_count or len(parts.field("stem").unique()) != 1:
            return False
        numbers = parts.field("number").cast(pa.int64()).to_numpy()
        if np.ptp(numbers) >= 1.25 * rows:
            return False
    return True


def _repeats_others(profile: Profile, others: list[Profile], whole: _Whole) -> str | None:
    for other in others:
        if np.array_equal(profile.codes, other.codes) and profile.sample.equals(other.sample):
            return f"a copy of {other.name}"
    if profile.is_handle:
        return None
    parts = [str(other.name) for other in others if profile.contains(other)]
    return f"repeats {' and '.join(parts)}" if len(parts) > 1 else None


def _follows_another(profile: Profile, others: list[Profile], whole: _Whole) -> str | None:
    """Tell a column such as a town, on which different people agree once their postcodes do."""
    if whole.size.records < ENOUGH_RECORDS:
        return None
    for leader in others:
        repeats = leader.mean_repeats * whole.size.records / len(leader.codes)
        if repeats < 2 or leader.chance > profile.chance:
            continue
        strength = leader.predicts(profile)
        # Two measurements may be the coordinates of one place, which are compared as one.
        if strength < 0.5 or all(whole.of(each.name).numeric for each in (profile, leader)):
            continue
        # If those who share the leader's value were the same entity, they would share others too.
        witnesses = [w for w in others if w is not leader and w.chance < 2 * leader.chance]
        if witnesses and median(map(leader.predicts, witnesses)) < strength / 3:
            return f"follows from {leader.name}"
    return None


def _comparison(profile: Profile, chosen: list[Profile], whole: _Whole) -> Comparison:
    name, length = profile.name, profile.length
    text: Any = {option: getattr(profile, option) for option in ("right", "clean", "placeholders")}
    if len(chosen) == 1 and profile.digits > 0.4:  # Nothing else can confirm a near miss.
        return Exact(name, **text)
    if numeric := whole.of(name).numeric:
        return numeric
    is_category = len(profile.column.values) <= 12 and whole.size.records >= ENOUGH_RECORDS
    if length < (3.5 if profile.digits > 0.5 else 2) or is_category:
        return Exact(name, **text)
    if profile.is_handle and any(map(profile.borrows_from, chosen)):
        return Exact(name, **text)  # Namesakes have similar e-mail addresses.
    if profile.clean == "date" and profile.valid_dates >= _LEAST_VALID_DATES:
        del text["clean"]
        return Date(name, days=15, typos=True, cuts=(0.9, 0.5, 0.25), **text)
    # A code, or a date that is often mistyped: one typing slip, or two.
    if profile.digits > (0.25 if length < 10 else 0.4) and length < 25:
        return String(name, edits=(1, 2) if length > 5.5 else (1,), **text)
    if profile.words < 1.8 and length < 15:
        return String(name, "jaro_winkler", **text)
    # TF-IDF forgives words that move or go, but needs records to learn which are common. Its
    # vectors are large, so a great many short phrases are better served by edit distance.
    is_wordy = profile.words > 2 and (whole.size.records <= _MANY_RECORDS or profile.words > 4)
    if is_wordy and whole.size.records >= ENOUGH_RECORDS:
        return String(name, "tfidf", **text)
    return String(name, cuts=(0.85, 0.7, 0.5), **text)


def _with_places(chosen: list[Comparison], whole: _Whole) -> list[Comparison]:
    """Join two neighbouring columns of finely written angles, which would count a place twice."""

    def is_angle(each: Comparison, most: float) -> bool:
        return isinstance(each, Numeric) and whole.of(each.column).extent <= most

    for at, (first, second) in enumerate(pairwise(chosen)):
        for north, east in [(first, second), (second, first)]:
            if is_angle(north, 90) and is_angle(east, 180):
                names: Any = {"right": north.right, "right_longitude": east.right}
                place = Geo(north.column, east.column, placeholders=[0], **names)
                return [*chosen[:at], place, *_with_places(chosen[at + 2 :], whole)]
    return chosen
