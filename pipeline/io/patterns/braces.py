"""Brace expansion, as in bash. The result is measured before any of it is made."""

import math
import re
import string
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, pairwise, product
from typing import NamedTuple

from shoal._errors import InputError

_MOST_PATTERNS, _MOST_CHARACTERS = 1_000_000, 2**28
_LONGEST, _DEEPEST = 8192, 32
_NUMBER = r"\d{1,40}"
_RANGE = re.compile(
    rf"(?:(-?{_NUMBER})\.\.(-?{_NUMBER})|([A-Za-z])\.\.([A-Za-z]))(?:\.\.-?({_NUMBER}))?", re.ASCII
)
_LETTERS = string.ascii_uppercase + string.ascii_lowercase


class _Texts(NamedTuple):
    """Texts that are yet to be made."""

    number: int
    longest: int
    make: Callable[[], Iterable[str]]


def expand_braces(*texts: str) -> list[list[str]]:
    """Return the expansions of each text. Backslashes stay, for the caller to read.

    >>> expand_braces("p{08..09}.{a,b}")
    [['p08.a', 'p08.b', 'p09.a', 'p09.b']]
    """
    measured, number, characters = [], 0, 0
    for text in texts:
        measured.append(found := _sequence(text, text))
        number, characters = number + found.number, characters + found.number * found.longest
        if found.longest > _LONGEST:
            raise InputError(f"The pattern {_shown(text)} is over {_LONGEST:,} characters long.")
        if found.number > 1 and (number > _MOST_PATTERNS or characters > _MOST_CHARACTERS):
            raise _too_many(text)
    return [list(each.make()) for each in measured]


def split_at_commas(text: str, whole: str | None = None) -> list[str]:
    """Cut a text at the commas that no braces enclose. Errors name `whole`, if it is given."""
    return _cut(text, [place for place, mark in _outermost(text, whole or text) if mark == ","])


def _cut(text: str, places: list[int]) -> list[str]:
    return [text[start + 1 : stop] for start, stop in pairwise([-1, *places, len(text)])]


def _outermost(text: str, whole: str) -> Iterator[tuple[int, str]]:
    """Yield the places of the braces and commas that no other braces enclose."""
    depth = 0
    for found in re.finditer(r"\\.|[{},]", text, re.DOTALL):
        depth -= found[0] == "}"
        if depth < 0:
            break
        if depth == 0 and len(found[0]) == 1:
            yield found.start(), found[0]
        depth += found[0] == "{"
        if depth > _DEEPEST:
            raise InputError(f"The braces in {_shown(whole)} are nested over {_DEEPEST} deep.")
    if depth:
        raise InputError(
            f"The braces in {_shown(whole)} are unbalanced. Write \\{{ or \\}} for one."
        )


def _sequence(text: str, whole: str) -> _Texts:
    pieces = _cut(text, [place for place, mark in _outermost(text, whole) if mark != ","])
    if len(pieces) == 1:
        return _literal(text)
    return _joined(
        [_group(x, whole) if n % 2 else _literal(x) for n, x in enumerate(pieces)], whole
    )


def _literal(text: str) -> _Texts:
    return _Texts(1, len(text), lambda: [text])


def _joined(parts: list[_Texts], whole: str) -> _Texts:
    if sum(math.log(part.number) for part in parts) > math.log(2 * _MOST_PATTERNS):
        raise _too_many(whole)  # The exact product could have millions of digits.
    return _Texts(
        math.prod(part.number for part in parts),
        sum(part.longest for part in parts),
        lambda: map("".join, product(*(part.make() for part in parts))),
    )


def _group(inside: str, whole: str) -> _Texts:
    if found := _RANGE.fullmatch(inside):
        return _range(found)
    choices = [_sequence(choice, whole) for choice in split_at_commas(inside, whole)]
    if len(choices) == 1:
        return _joined([_literal("{"), *choices, _literal("}")], whole)
    return _Texts(
        sum(choice.number for choice in choices),
        max(choice.longest for choice in choices),
        lambda: chain.from_iterable(choice.make() for choice in choices),
    )


def _range(found: re.Match[str]) -> _Texts:
    ends = found.group(3, 4) if found[3] else found.group(1, 2)
    first, last = map(_LETTERS.index if found[3] else int, ends)
    step, longest = int(found[5] or 1) or 1, max(map(len, ends))
    values = range(first, last + 1, step) if first <= last else range(first, last - 1, -step)
    width = longest if any(re.match(r"-?0\d", end) for end in ends) else 0
    return _Texts(
        abs(last - first) // step + 1,
        longest,
        lambda: (_LETTERS[n] if found[3] else f"{n:0{width}d}" for n in values),
    )


def _too_many(text: str) -> InputError:
    return InputError(
        f"With the braces in {_shown(text)}, there are over {_MOST_PATTERNS:,} patterns, or over "
        f"{_MOST_CHARACTERS >> 20} MiB of them. Use a wildcard."
    )


def _shown(text: str) -> str:
    return repr(text if len(text) <= 200 else f"{text[:200]}...")
