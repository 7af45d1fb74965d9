"""The language of file patterns: comma lists, braces, and options after `&`."""

import math
import os
import re
import string
from collections.abc import Iterable, Iterator
from itertools import pairwise, product
from typing import NamedTuple

from shoal.cluster.errors import InputError

_MOST_EXPANSIONS = 1_000_000
_RANGE = re.compile(r"(?:(-?\d+)\.\.(-?\d+)|([A-Za-z])\.\.([A-Za-z]))(?:\.\.-?(\d+))?", re.ASCII)
_LETTERS = string.ascii_uppercase + string.ascii_lowercase
# An `&` with no `name=` after it is part of a name, as in R&D/*.csv.
_ESCAPE_OR_OPTIONS = re.compile(r"\\.|(&\w+=[^/]*$)", re.DOTALL)

Spec = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


class Pattern(NamedTuple):
    """One source: a glob with its backslashes still in, and its options."""

    glob: str
    weight: float | None = None
    part: slice = slice(None)


def parse(spec: Spec) -> list[Pattern]:
    """Return a pattern for each source of a spec."""
    if isinstance(spec, str) and not os.path.lexists(spec):
        # Commas first: expanding first would repeat the neighbouring patterns.
        entries: list[object] = [part.strip() for part in _split(spec, spec) if part.strip()]
    elif isinstance(spec, str | os.PathLike):
        entries = [spec]
    elif isinstance(spec, Iterable) and not isinstance(spec, bytes):
        entries = list(spec)
    else:
        raise InputError(f"Give file patterns as a string or a list, not {spec!r:.80}.")
    if not entries:
        raise InputError("No file pattern was given.")
    return [pattern for entry in entries for pattern in _patterns_of(entry)]


def expand_braces(text: str) -> list[str]:
    """Expand braces as bash does. Backslashes stay, for `unescape` or `as_glob` to read.

    >>> expand_braces("p{08..10}.{a,b}")[:3]
    ['p08.a', 'p08.b', 'p09.a']
    """
    return _expand(text, text)


def unescape(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text, flags=re.DOTALL)


def has_wildcards(text: str) -> bool:
    return any(found[1] for found in re.finditer(r"\\.|([*?\[])", text, re.DOTALL))


def as_glob(text: str) -> str:
    """Spell escaped characters as glob does, which has brackets in place of a backslash."""
    return re.sub(r"\\(.)", lambda x: f"[{x[1]}]" if x[1] in "*?[" else x[1], text, flags=re.DOTALL)


def _patterns_of(entry: object) -> list[Pattern]:
    text = os.fspath(entry) if isinstance(entry, os.PathLike) else entry
    if not isinstance(text, str) or not text or "\0" in text:
        raise InputError(f"A file pattern must be text or a path, not {entry!r:.80}.")
    if os.path.lexists(text):  # A shell has expanded it already, or it is simply a name.
        return [Pattern(re.sub(r"[\\*?\[]", r"\\\g<0>", text))]
    return [_with_options(expansion) for expansion in expand_braces(text)]


def _with_options(text: str) -> Pattern:
    tail = next((found[1] for found in _ESCAPE_OR_OPTIONS.finditer(text) if found[1]), "")
    given: dict[str, str] = {}
    for option in tail.split("&")[1:]:
        name, _, value = option.partition("=")
        if name not in ("weight", "from", "upto"):
            raise InputError(f"{text!r} has the option {name!r}. Use weight, from or upto.")
        if name in given:
            raise InputError(f"{text!r} gives {name} twice.")
        given[name] = value
    try:
        weight = float(given.get("weight", 1))
    except ValueError:
        weight = math.nan
    if not 0 <= weight < math.inf:
        raise InputError(f"In {text!r}, weight must be a finite number of at least 0.")
    try:
        ends = [int(given[name]) if name in given else None for name in ("from", "upto")]
    except ValueError:
        raise InputError(f"In {text!r}, from and upto must be whole numbers.") from None
    return Pattern(text.removesuffix(tail), weight if "weight" in given else None, slice(*ends))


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
    if depth:
        raise InputError(f"The braces in {whole!r} are unbalanced. Write \\{{ or \\}} for one.")


def _split(text: str, whole: str) -> list[str]:
    commas = [place for place, mark in _outermost(text, whole) if mark == ","]
    return [text[start + 1 : stop] for start, stop in pairwise([-1, *commas, len(text)])]


def _expand(text: str, whole: str) -> list[str]:
    braces = [place for place, mark in _outermost(text, whole) if mark != ","]
    pieces = [text[start + 1 : stop] for start, stop in pairwise([-1, *braces, len(text)])]
    choices = [_choices(piece, whole) if n % 2 else [piece] for n, piece in enumerate(pieces)]
    _check_count(math.prod(map(len, choices)), whole)
    return ["".join(chosen) for chosen in product(*choices)]


def _choices(inside: str, whole: str) -> list[str]:
    if found := _RANGE.fullmatch(inside):
        step = int(found[5] or 1) or 1
        if found[3]:
            first, last = _LETTERS.index(found[3]), _LETTERS.index(found[4])
            return [_LETTERS[n] for n in _inclusive(first, last, step)]
        first, last = int(found[1]), int(found[2])
        _check_count(abs(last - first) // step + 1, whole)
        padded = any(re.match(r"-?0\d", end) for end in found.group(1, 2))
        width = max(map(len, found.group(1, 2))) if padded else 0
        return [f"{n:0{width}d}" for n in _inclusive(first, last, step)]
    parts = _split(inside, whole)
    if len(parts) == 1:
        return [f"{{{expansion}}}" for expansion in _expand(inside, whole)]
    return [expansion for part in parts for expansion in _expand(part, whole)]


def _inclusive(first: int, last: int, step: int) -> range:
    return range(first, last + 1, step) if first <= last else range(first, last - 1, -step)


def _check_count(count: int, whole: str) -> None:
    if count > _MOST_EXPANSIONS:
        raise InputError(f"The braces in {whole!r} give {count:,} patterns. Use a wildcard.")
