"""Numbers as a spreadsheet shows them: with a currency, as a percentage, or in brackets."""

import re
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from shoal.pipeline.io.tables.invisible import SPACES

PERCENT = "%"
DASH_IN_DOUBT = "may mean zero or a missing value. Write 0, or leave the cell blank"

_SIGNS = "$£¤¥֏৳฿៛₠-⃀﷼＄￡￥￦円元"
_CODES = (
    r"USD|EUR|GBP|JPY|CNY|RMB|INR|CAD|AUD|NZD|CHF|SEK|NOK|DKK|PLN|CZK|HUF|RON|BRL|MXN|ZAR|KRW|HKD"
    r"|SGD|TRY|RUB|kr\.?|zł|Kč|Fr\.|руб\.?"
)
_SAME = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "INR": "₹", "￥": "¥", "％": PERCENT}
#: Where these are spent, a comma before three digits stands between thousands.
_WITH_POINTS = frozenset("$£¥₹₩円元")

_PAD = f"[ {SPACES}]"
_DASHES = "-\N{MINUS SIGN}\N{EN DASH}\N{EM DASH}"
_MINUS = "[-\N{MINUS SIGN}\N{EN DASH}]"
_SYMBOL = rf"(?:(?:US|CA|C|AU|A|NZ|HK|S|R|MX|NT)\$|[{_SIGNS}])"
# Letters need their space, since CAD123 is a code. So is a figure with leading zeros.
_BEFORE = f"(?:{_SYMBOL}{_PAD}*|(?:{_CODES}){_PAD}+)"
_AFTER = f"(?:{_PAD}*(?:{_SYMBOL}|[%％])|{_PAD}+(?:{_CODES}))"
_FIGURE = (
    f"(?:(?:0|[1-9][0-9]*|[1-9][0-9]{{0,2}}(?:[.,'’ {SPACES}][0-9]{{3}})+)(?:[.,][0-9]+)?"
    "|[.,][0-9]+)"
)


def _with_unit(inner: str) -> str:
    return f"(?:{_BEFORE}{inner}|{inner}{_AFTER})"


def _with_sign(inner: str) -> str:
    return rf"(?:(?:\+|{_MINUS}{_PAD}*){inner}|\({_PAD}*{inner}{_PAD}*\)|{inner}{_MINUS})"


#: A figure with a unit, or with a sign that `float` does not take. It fits no plain number.
AMOUNT = "|".join(
    [
        _with_unit(f"(?:{_FIGURE}|{_with_sign(_FIGURE)}|[{_DASHES}])"),
        _with_sign(_with_unit(_FIGURE)),
        rf"\({_PAD}*{_FIGURE}{_PAD}*\)|{_FIGURE}{_MINUS}",
        f"(?:{_MINUS}{_PAD}+|\N{EN DASH}){_FIGURE}",
    ]
)
#: How the accounting formats show zero.
DASH = f"[{_DASHES}]"
#: Such cells are footnotes, years or dialling codes, unless there are other numbers beside them.
LABEL = re.compile(rf"\(\d+\)|\+\d{{1,3}}|\d+{_MINUS}|{_MINUS}{_PAD}+\d+|{DASH}")
_MAY_BE_AMOUNT = re.compile(f"[{_DASHES}{_SIGNS}%％(]|{_CODES}")


class Amounts(NamedTuple):
    """A column of text, taken apart."""

    #: With each amount as its sign and its figure.
    figures: Any
    #: The currency or `PERCENT` of all the amounts, or "".
    unit: str = ""
    #: The first row that is in doubt, and why.
    problem: tuple[int, str] | None = None

    @property
    def usual_mark(self) -> str | None:
        """The decimal mark that the currency implies, or "?" for a currency that implies none."""
        return None if self.unit in ("", PERCENT) else "." if self.unit in _WITH_POINTS else "?"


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
    frames = pc.replace_substring_regex(text, "[.,]?[0-9](?:.*[0-9])?", "0")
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
    return Amounts(pc.if_else(pc.or_(is_amount, is_dash), _signed(text), text), unit, problem)


def forms_of(examples: Iterable[tuple[int, str]]) -> tuple[tuple[int, str], ...]:
    """Return the rows and cells that stand for a column in `taken_apart`, and for `LABEL`."""
    forms: dict[object, tuple[int, str]] = {}
    for row, cell in examples:
        forms.setdefault(cell if is_adorned(cell) or cell == "0" else None, (row, cell))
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


def _unit_of(frame: str) -> str:
    unit = re.sub(f"[{_DASHES}+()0. {SPACES}]", "", frame)
    return _SAME.get(unit, unit)


def _signed(text: Any) -> Any:
    digits = pc.replace_substring_regex(text, "^[^0-9]*?([.,]?[0-9](?:.*[0-9])?)[^0-9]*$", r"\1")
    is_negative = pc.match_substring_regex(text, f"[{_DASHES}(]")
    negatives = pc.utf8_replace_slice(digits, 0, 0, "-")
    zeros = pc.utf8_replace_slice(text, 0, 1 << 30, "0")
    has_digits = pc.match_substring_regex(text, "[0-9]")
    return pc.if_else(has_digits, pc.if_else(is_negative, negatives, digits), zeros)
