"""What kind of value each column holds."""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from shoal._errors import InputError
from shoal.pipeline.io.options import ReadingWarning
from shoal.pipeline.io.tables import MISSING_WORDS
from shoal.pipeline.io.tables.dates import is_date
from shoal.tasks.linkage.auto.profiles import Profile
from shoal.tasks.linkage.comparisons.encode import CONTAINERS
from shoal.tasks.linkage.encoding.cleaning import is_garbled
from shoal.tasks.linkage.encoding.tables import Tables, spread

#: With fewer records, constant, unique or dependent columns may be so by chance.
ENOUGH_RECORDS = 50
#: The mean number of characters above which text describes, and no longer names.
LONG_TEXT = 150

_WRITTEN_VALUES = 200
_WIDEST = 1_000
_EMAIL = re.compile(r"[^@]+@[^@\s]{1,255}\.[^@\s]{1,255}")
_TIME_OF_DAY = re.compile(r"[1-9]\d?:\d\d|:\d?[1-9]")
_PHONE = re.compile(r"\+?(?:[\s()./-]*\d){9,15}")

Names = tuple[Hashable, Hashable]


def check_width(tables: Tables, excluded: Collection[Hashable]) -> None:
    """Refuse a table with too many columns to choose among."""
    for frame, name in zip(tables.frames, tables.names, strict=False):
        if (width := int((~frame.columns.isin(list(excluded))).sum())) > _WIDEST:
            raise InputError(
                f"{name} has {width:,} columns, and comparisons are chosen among at most "
                f"{_WIDEST:,}. Give it a row for each record, or pass comparisons (--config)."
            )


def holds_containers(side: pd.Series) -> bool:
    """Say whether any value is a list, a dict or another object."""
    if side.dtype != object or pd.api.types.infer_dtype(side) == "string":
        return False
    return not all(map(pd.api.types.is_scalar, side))


def holds_sets(side: pd.Series) -> bool:
    """Say whether all values are lists or sets, if not missing."""
    return all(isinstance(value, CONTAINERS) for value in side.dropna())


def some_values(side: pd.Series) -> list[str]:
    """Return some of a column's values as they were written, and none that is missing."""
    side = side.dropna()
    drawn = side.iloc[spread(len(side), _WRITTEN_VALUES)].tolist()
    return [text for value in drawn if (text := str(value).strip()) and text not in MISSING_WORDS]


def profile_of(names: Names, tables: Tables) -> Profile:
    """Clean a column as its values suggest, and blank a value such as "unknown"."""
    drawn = [some_values(side) for side in tables.series(*names)]
    written = tuple(text for texts in drawn for text in texts)
    clean = cleaner_for(written)
    if clean == "date" and _dates_are_better_as_written(drawn):
        clean = "text"
    if len(drawn) == 2:
        _warn_of_lone_dates(names[0], *drawn)
    profile = Profile(names[0], tables.column(*names, clean), (), names[1], clean, written)
    counts = profile.column.counts()
    if len(counts) >= ENOUGH_RECORDS:
        runner_up, commonest = np.partition(counts, -2)[-2:]
        if commonest > 10 * runner_up and commonest > counts.sum() / 20:
            blanks = (profile.column.values[int(counts.argmax())].as_py(),)
            column = profile.column.without(blanks, None)
            return replace(profile, column=column, placeholders=blanks)
    return profile


def cleaner_for(written: tuple[str, ...], *, always: bool = False) -> str:
    """Choose the cleaner for a kind of value. Phones of plain digits get it only if `always`."""
    most = 0.7 * len(written)
    if sum(map(is_date, written)) > most:
        return "date"
    if sum(bool(_EMAIL.fullmatch(text)) for text in written) > most:
        return "email"
    phones = [text for text in written if _PHONE.fullmatch(text)]
    is_decimal = sum(text.count(".") == 1 and " " not in text for text in phones) > len(phones) / 2
    is_punctuated = sum(not text.isdigit() for text in phones) > most / 20
    if len(phones) > most and not is_decimal and (always or is_punctuated):
        return "phone"
    return "legible" if any(map(is_garbled, written)) else "text"


def _dates_are_better_as_written(drawn: list[list[str]]) -> bool:
    """Say whether all tables spell dates in one way, which it would do harm to change.

    A slip that leaves no date keeps its spelling, and so would end far from the true date. And
    times of day are too many to respell for nothing.
    """
    dates = [[text for text in texts if is_date(text)] for texts in drawn]
    shapes = [Counter(re.sub(r"\d", "0", text) for text in texts) for texts in dates]
    (shape, count), *others = sum(shapes, Counter()).most_common()
    if shape == "0000-00-00" or any(own[shape] < 0.9 * own.total() for own in shapes):
        return False
    strays = sum(number for _, number in others)
    slips = sum(map(len, drawn)) - count - strays
    timed = sum(bool(_TIME_OF_DAY.search(text)) for texts in dates for text in texts)
    return slips > strays or (not strays and timed > count / 2)


def _warn_of_lone_dates(name: Hashable, left: list[str], right: list[str]) -> None:
    for dates, others in [(left, right), (right, left)]:
        if others and not any(map(is_date, others)) and cleaner_for(tuple(dates)) == "date":
            warnings.warn(
                f"Column {name!r} has dates in one table, and values such as {others[0]!r:.40} in "
                "the other, so they cannot agree. Save both as dates.",
                ReadingWarning,
                stacklevel=2,
            )
