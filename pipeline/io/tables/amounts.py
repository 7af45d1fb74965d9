"""Numbers as a spreadsheet shows them: with a currency, as a percentage, or in brackets."""

import re
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from shoal.pipeline.io.tables.invisible import SPACES, as_seen

PERCENT = "%"
DASH_IN_DOUBT = "may mean zero or a missing value. Write 0, or leave the cell blank"

_SIGNS = "$£¤¥֏৳฿៛₠-⃀﷼＄￡￥￦円元"
_CODES = (
    r"USD|EUR|GBP|JPY|CNY|RMB|INR|CAD|AUD|NZD|CHF|SEK|NOK|DKK|PLN|CZK|HUF|RON|BRL|MXN|ZAR|KRW|HKD"
    r"|SGD|TRY|RUB|kr\.?|zł|Kč|Ft|lei|Rp|Rs\.?|Fr\.|руб\.?"
)
_SAME = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "INR": "₹", "￥": "¥", "％": PERCENT}
#: Where these are spent, a comma before three digits stands between thousands.
_WITH_POINTS = frozenset([*"$£¥₹₩円元", "Rs"])

_PAD = f"[ {SPACES}]"
_DASHES = "-\N{MINUS SIGN}\N{EN DASH}\N{EM DASH}"
_MINUS = "[-\N{MINUS SIGN}\N{EN DASH}]"
_NEGATIVE = f"[{_DASHES}(]"
_SYMBOL = rf"(?:(?:US|CA|C|AU|A|NZ|HK|S|R|MX|NT)\$|[{_SIGNS}])"
# Letters need their space, since CAD123 is a code. So is a figure with leading zeros.
_BEFORE = f"(?:{_SYMBOL}{_PAD}*|(?:{_CODES}){_PAD}+)"
_AFTER = f"(?:{_PAD}*(?:{_SYMBOL}|[%％])|{_PAD}+(?:{_CODES}))"
_FIGURE = (
    f"(?:(?:0|[1-9][0-9]*|[1-9][0-9]{{0,2}}(?:[.,'’ {SPACES}][0-9]{{3}})+)(?:[.,][0-9]+)?"
    r"|[.,][0-9]+|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}(?:\.[0-9]+)?)"  # The last is India's.
)


def _with_unit(inner: str) -> str:
    return f"(?:{_BEFORE}{inner}|{inner}{_AFTER})"


def _with_sign(inner: str) -> str:
    return rf"(?:(?:\+|{_MINUS}{_PAD}*){inner}|\({_PAD}*{inner}{_PAD}*\)|{inner}{_MINUS})"


#: A figure with a unit, or with a sign that `float` does not take. It fits no plain number.
AMOUNT = "|".join(
    [
        _with_unit(f"(?:{_FIGURE}(?:[.,]{_MINUS})?|{_with_sign(_FIGURE)}|[{_DASHES}])"),
        f"CHF-{_FIGURE}",
        _with_sign(_with_unit(_FIGURE)),
        rf"\({_PAD}*{_FIGURE}{_PAD}*\)|{_FIGURE}{_MINUS}",
        f"(?:{_MINUS}{_PAD}+|\N{EN DASH}){_FIGURE}",
    ]
)
#: How the accounting formats show zero.
DASH = f"[{_DASHES}]"
#: Such cells are footnotes or telephone numbers, unless there are other numbers beside them.
LABEL = re.compile(
    rf"\(\d+\)|\+\d{{1,3}}|\d+{_MINUS}|{_MINUS}{_PAD}+\d+|{DASH}|\d{{3}}(?: \d{{3}}){{2,}}"
)
#: Such cells are courses, years or grades, even beside whole numbers.
_CODE = rf"^(?:(?:{_CODES})[ -]\d+|\(\d{{4}}\)|\d+{_MINUS})$"
#: No code has a fraction, or a mark between thousands.
_MEASURED = r"\d[.,'’ ]\d|\d[.,]-|^[.,]\d"
_MAY_BE_AMOUNT = re.compile(f"[{_DASHES}{_SIGNS}%％(]|{_CODES}")


class Amounts(NamedTuple):
    """A column of text, taken apart."""

    #: With each amount as its sign and its figure.
    figures: Any
    #: The currency or `PERCENT` of all the amounts, or "".
    unit: str = ""
    #: The first row that is in doubt, and why.
    problem: tuple[int, str] | None = None
    #: Whether its currency says that a comma stands between thousands.
    has_points: bool = False


def is_amount(cell: str) -> bool:
    """Say whether a cell fits `AMOUNT`, which is slow to compile and is seldom needed."""
    return bool(_MAY_BE_AMOUNT.search(cell) and re.fullmatch(AMOUNT, cell))


def taken_apart(text: Any) -> Amounts:
    """Take the units and brackets from a column of trimmed Arrow text."""
    if not pc.any(pc.match_substring_regex(text, f"^(?:{AMOUNT}|{DASH})$")).as_py():
        return Amounts(text)
    is_amount = pc.match_substring_regex(text, f"^(?:{AMOUNT})$")
    is_dash = pc.match_substring_regex(text, f"^{DASH}$")
    # What is around the figures is nearly the same in every cell, so it is looked at just once.
    frames = _frames(text)
    units = {frame: _unit_of(frame) for frame in pc.unique(frames.filter(is_amount)).to_pylist()}
    unit = next(filter(None, units.values()), "")
    problem = None
    if others := [frame for frame, own in units.items() if own not in ("", unit)]:
        is_other = pc.and_(is_amount, pc.is_in(frames, pa.array(others, text.type)))
        problem = pc.index(is_other, True).as_py(), _mix_of([unit, units[others[0]]])
    elif unit == PERCENT:
        is_bare = pc.and_not(pc.not_equal(text, "0"), pc.match_substring_regex(text, "[%％]"))
        is_bare = pc.and_(is_bare, pc.match_substring_regex(text, r"^[^\pL]*[0-9][^\pL]*$"))
        if (row := pc.index(is_bare, True).as_py()) >= 0:
            problem = row, _mix_of([unit, ""])
    # Only beside accountants' brackets is a bare dash known to be their zero.
    if not problem and not any("(" in frame for frame in units) and pc.any(is_dash).as_py():
        problem = pc.index(is_dash, True).as_py(), DASH_IN_DOUBT
    # Quebec writes the dollar after the figure, and a decimal comma.
    has_points = unit in _WITH_POINTS and not any(re.search(r"0.*\$", frame) for frame in units)
    figures = pc.if_else(pc.or_(is_amount, is_dash), _signed(text), text)
    return Amounts(figures, unit, problem, has_points)


def may_be_codes(text: Any) -> bool:
    """Say whether Arrow text is numbers only if the user says so, as (1995) or CAD 101 is."""
    text = as_seen(text)
    if pc.all(pc.match_substring_regex(text, f"^(?:{LABEL.pattern})$")).as_py():
        return True
    return _has(text, _CODE) and not _has(text, f"{_MEASURED}|[{_SIGNS}%％]")


def may_merge(text: Any) -> bool:
    """Say whether whole numbers are written in two ways. As ids, $7 and 7 would become one."""
    frames = set(_frames(as_seen(text).filter(pc.match_substring_regex(text, "[1-9]"))).to_pylist())
    signs = {bool(re.search(_NEGATIVE, frame)) for frame in frames}
    return len(signs) < len(frames) and not _has(as_seen(text), _MEASURED)


def forms_of(examples: Iterable[tuple[int, str]]) -> tuple[tuple[int, str], ...]:
    """Return the rows and cells that stand for a column in the functions above."""
    forms: dict[object, tuple[int, str]] = {}
    for row, cell in examples:
        form = cell if is_adorned(cell) or cell == "0" else bool(re.search(_MEASURED, cell))
        forms.setdefault((form, cell[0] == "-"), (row, cell))
    return tuple(forms.values())


def is_adorned(cell: str) -> bool:
    """Say whether the rest of its column decides if a cell is a number."""
    return bool(LABEL.fullmatch(cell)) or is_amount(cell)


def _mix_of(units: Collection[str]) -> str:
    """Say why amounts in these units are not one column of numbers. "" is a plain number's."""
    if PERCENT in units and "" in units:
        return (
            "is in a column that mixes percentages with plain numbers, where 5 may mean 5 or 5%. "
            "Write them all in one way"
        )
    return (
        f"is in a column that mixes {' and '.join(filter(None, units))}. Convert them to one unit"
    )


def _has(text: Any, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def _frames(text: Any) -> Any:
    return pc.replace_substring_regex(text, f"[.,]?[0-9](?:.*[0-9])?(?:[.,]{_MINUS})?", "0")


def _unit_of(frame: str) -> str:
    unit = re.sub(f"[{_DASHES}+()0. {SPACES}]", "", frame)
    return _SAME.get(unit, unit)


def _signed(text: Any) -> Any:
    text = pc.replace_substring_regex(text, f"([0-9][.,]){_MINUS}", r"\100")  # 5,- is 5,00.
    digits = pc.replace_substring_regex(text, "^[^0-9]*?([.,]?[0-9](?:.*[0-9])?)[^0-9]*$", r"\1")
    has_lakhs = pc.match_substring_regex(digits, ",[0-9]{2},")
    digits = pc.if_else(has_lakhs, pc.replace_substring(digits, ",", ""), digits)
    is_negative = pc.match_substring_regex(text, _NEGATIVE)
    negatives = pc.utf8_replace_slice(digits, 0, 0, "-")
    zeros = pc.utf8_replace_slice(text, 0, 1 << 30, "0")
    has_digits = pc.match_substring_regex(text, "[0-9]")
    return pc.if_else(has_digits, pc.if_else(is_negative, negatives, digits), zeros)
