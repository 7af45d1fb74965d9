"""Dates as people write them.

They are put in ISO's order by their shape, and pandas reads that. Its formats would drop a typing
slip such as 31/02/1980, which linkage must respell to find it one edit from 1980-03-31.
Months' names are English, and two-digit years are 1930 to 2029.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shoal.pipeline.io import options

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_NAME = rf"(?P<name>(?a:{'|'.join(_MONTHS)}))[a-z]*"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]?\s+)?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4})"
_GAP = r"[-/.,\s年月]++"
_TIME = (
    r"(?:[t,\s]++(?P<hour>\d\d?)(?P<minutes>:\d\d(?::\d\d(?:[.,]\d+)?)?)\s*+(?:(?P<half>[ap])\.?m\.?)?"
    r"\s*+(?:z|utc|gmt)?(?P<zone>[+-]\d\d(?::?\d\d)?)?)?"
)


def _form(date: str) -> re.Pattern[str]:
    return re.compile(rf"\s*+{_WEEKDAY}{date}日?{_TIME}\s*+", re.IGNORECASE)


_FORMS = [
    _form(rf"{_YEAR}{_GAP}(?P<month>\d\d?){_GAP}{_DAY}"),
    _form(rf"{_YEAR}(?P<month>0\d|1[012])(?P<day>[0-3]\d)"),
    _form(rf"(?P<first>\d\d?){_GAP}(?P<second>\d\d?){_GAP}{_YEAR}"),
    _form(rf"{_DAY}(?:{_GAP})?{_NAME}(?:{_GAP})?(?P<year>\d\d(?:\d\d)?)"),
    _form(rf"{_NAME}{_GAP}{_DAY}{_GAP}{_YEAR}"),
]
_SHORT_FORM = _form(r"(?P<first>\d\d?)[-/.](?P<second>\d\d?)[-/.](?P<year>\d\d)")
_SHORT_YEAR_FIRST = _form(r"(?P<year>\d\d)[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)")


def is_date(text: str) -> bool:
    """Say whether text is written as a date."""
    return bool(_parts(text, options.date_order()))


def to_iso(values: pa.LargeStringArray) -> tuple[pa.LargeStringArray, str | None]:
    """Spell dates as 2020-01-31, with null for other text.

    Whether the day or the month comes first is decided by the setting, or else by the numbers over
    12. If those do not tell, the day does, and an example of the doubt is returned too.
    """
    order, doubt = options.date_order(), None
    chosen = pc.invert(pc.match_substring_regex(values, r"^\d{4}-\d\d-\d\d$")).fill_null(False)
    texts = values.filter(chosen).to_pylist()
    found = [_parts(text, order) for text in texts]
    if order not in ("dmy", "mdy"):
        order, doubt = _infer_order(texts, found)
    spelled = pa.array([_spell(parts, order) for parts in found], pa.large_string())
    return pc.replace_with_mask(values, chosen, spelled), doubt


def order_of(texts: list[str]) -> tuple[str, str | None]:
    """Return the order in which `to_iso` takes these dates, and an example of any doubt."""
    if (order := options.date_order()) is not None:
        return order, None
    return _infer_order(texts, [_parts(text, None) for text in texts])


def telling_dates(texts: list[str]) -> list[str]:
    """Return a few of the dates, which say as much as all of them do of their order."""
    kinds: dict[object, str] = {}
    for text in texts:
        if "first" in (parts := _parts(text, None)):
            first, second = int(parts["first"]), int(parts["second"])
            kind = first > 12, second > 12, first == second, _may_end_in_day(parts)
            kinds.setdefault(kind, text)
    return list(kinds.values())


def to_moments(values: pa.LargeStringArray, form: str | None = None) -> pd.DatetimeIndex:
    """Read ISO dates, or those of a strptime format, as times in UTC, with NaT for other text."""
    texts = values.to_pylist()
    found = pd.to_datetime(texts, format=form or "ISO8601", utc=True, errors="coerce")
    if not found.hasnans:
        return found
    # pandas 2 counts in nanoseconds, which reach only from 1677 to 2262.
    moments = found.tz_localize(None).as_unit("us").to_numpy(copy=True)
    for index in np.flatnonzero(found.isna()):
        with suppress(ValueError, TypeError, OverflowError):
            text = texts[index]
            time = datetime.strptime(text, form) if form else datetime.fromisoformat(text)
            if not pd.Timestamp.min.year < time.year < pd.Timestamp.max.year:
                moments[index] = time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
    return pd.DatetimeIndex(moments).tz_localize("UTC")


def _parts(text: str, order: str | None) -> dict[str, str]:
    for form in _FORMS:
        if match := form.fullmatch(text):
            return match.groupdict("")
    if order == "ymd" and (match := _SHORT_YEAR_FIRST.fullmatch(text)):
        return match.groupdict("")
    if match := _SHORT_FORM.fullmatch(text):
        low, high = sorted([int(match["first"]), int(match["second"])])
        if 1 <= low <= 12 and high <= 31:  # Codes such as 12-34-56 have the same shape.
            return match.groupdict("")
    return {}


def _infer_order(texts: list[str], found: list[dict[str, str]]) -> tuple[str, str | None]:
    either = [
        (text, int(parts["first"]), int(parts["second"]))
        for text, parts in zip(texts, found, strict=True)
        if "first" in parts
    ]
    day_first = sum(first > 12 for _, first, _ in either)
    month_first = sum(second > 12 for _, _, second in either)
    doubt = None
    if max(day_first, month_first) <= 10 * min(day_first, month_first):  # A few may be slips.
        doubt = next((text for text, first, second in either if first != second), None)
    # 24/01/31 may also have the year first, unless some date cannot.
    if either and month_first == 0 and all(_may_end_in_day(p) for p in found if "first" in p):
        doubt = either[0][0]
    return "dmy" if day_first >= month_first else "mdy", doubt


def _may_end_in_day(parts: dict[str, str]) -> bool:
    return len(parts["year"]) == 2 and 1 <= int(parts["year"]) <= 31


def _spell(parts: dict[str, str], order: str) -> str | None:
    if not parts:
        return None
    day_key, month_key = ("first", "second") if order == "dmy" else ("second", "first")
    if "name" in parts:
        month = _MONTHS.index(parts["name"].lower()) + 1
    else:
        month = int(parts.get("month") or parts[month_key])
    day, year = int(parts.get("day") or parts[day_key]), int(parts["year"])
    if len(parts["year"]) == 2:
        year += 2000 if year < 30 else 1900  # As Excel does.
    return f"{year:04}-{month:02}-{day:02}{_spell_time(parts)}"


def _spell_time(parts: dict[str, str]) -> str:
    hour = int(parts["hour"] or 0)
    if parts["half"]:
        hour = hour % 12 + (12 if parts["half"] in "pP" else 0)
    time = f"{hour:02}{parts['minutes'].replace(',', '.')}{parts['zone']}"
    return f"T{time}" if time.strip("0:.+") else ""
