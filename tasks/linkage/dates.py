"""Dates as people write them."""

import re

import pyarrow as pa
import pyarrow.compute as pc

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_NAME = rf"(?P<name>{'|'.join(_MONTHS)})[a-z]*"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4})"
_GAP = r"[-/.,\s年月]+"
_FORMS = [
    re.compile(rf"\s*{form}日?(?P<time>[t\s]+\d\d?:\d\d\S*)?\s*", re.IGNORECASE)
    for form in [
        rf"{_YEAR}{_GAP}(?P<month>\d\d?){_GAP}{_DAY}",
        rf"{_YEAR}(?P<month>0\d|1[012])(?P<day>[0-3]\d)",
        rf"(?P<first>\d\d?){_GAP}(?P<second>\d\d?){_GAP}{_YEAR}",
        rf"{_DAY}{_GAP}{_NAME}{_GAP}{_YEAR}",
        rf"{_NAME}{_GAP}{_DAY}{_GAP}{_YEAR}",
    ]
]


def is_date(text: str) -> bool:
    """Say whether text is written as a date."""
    return bool(_parts(text))


def to_iso(values: pa.LargeStringArray) -> tuple[pa.LargeStringArray, str | None]:
    """Spell dates as 2020-01-31, with null for other text.

    Whether the day or the month comes first is decided by the numbers over 12. If those do not
    tell, the day does, and an example of the doubt is returned too.
    """
    chosen = pc.invert(pc.match_substring_regex(values, r"^\d{4}-\d\d-\d\d$")).fill_null(False)
    texts = values.filter(chosen).to_pylist()
    found = [_parts(text) for text in texts]
    either = [(int(parts["first"]), int(parts["second"])) for parts in found if "first" in parts]
    day_first = sum(first > 12 for first, _ in either)
    month_first = sum(second > 12 for _, second in either)
    doubt = None
    if max(day_first, month_first) <= 10 * min(day_first, month_first):
        doubtful = (
            t for t, p in zip(texts, found, strict=True) if p.get("first") != p.get("second")
        )
        doubt = next(doubtful, None)
    order = ("second", "first") if day_first >= month_first else ("first", "second")
    spelled = pa.array([_spell(parts, *order) for parts in found], pa.large_string())
    return pc.replace_with_mask(values, chosen, spelled), doubt


def _parts(text: str) -> dict[str, str]:
    for form in _FORMS:
        if match := form.fullmatch(text):
            return match.groupdict("")
    return {}


def _spell(parts: dict[str, str], month_key: str, day_key: str) -> str | None:
    if not parts:
        return None
    if "name" in parts:
        month = _MONTHS.index(parts["name"].casefold()) + 1
    else:
        month = int(parts.get("month") or parts[month_key])
    day = int(parts.get("day") or parts[day_key])
    time = parts["time"].lstrip("Tt ")
    return f"{parts['year']}-{month:02}-{day:02}" + (f"T{time}" if time.strip("0:.") else "")
