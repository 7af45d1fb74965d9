"""The language of file patterns: comma lists, braces, and options after `&`."""

import math
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from shoal._errors import InputError
from shoal.pipeline.io.patterns.braces import expand_braces, split_at_commas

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
        entries: list[object] = [part.strip() for part in split_at_commas(spec) if part.strip()]
    elif isinstance(spec, str | os.PathLike):
        entries = [spec]
    elif isinstance(spec, Iterable) and not isinstance(spec, bytes):
        entries = list(spec)
    else:
        raise InputError(f"Give file patterns as a string or a list, not {spec!r:.80}.")
    if not entries:
        raise InputError("No file pattern was given.")
    texts = list(map(_as_text, entries))
    # A name that exists is taken as it is: a shell has expanded it already, or it is simply a name.
    is_name = list(map(os.path.lexists, texts))
    expanded = iter(expand_braces(*(x for x, name in zip(texts, is_name, strict=True) if not name)))
    patterns: list[Pattern] = []
    for text, name in zip(texts, is_name, strict=True):
        patterns += [Pattern(escape(text))] if name else map(_with_options, next(expanded))
    return patterns


def unescape(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text, flags=re.DOTALL)


def has_wildcards(text: str) -> bool:
    return any(found[1] for found in re.finditer(r"\\.|([*?\[])", text, re.DOTALL))


def as_glob(text: str) -> str:
    """Spell escaped characters as glob does, which has brackets in place of a backslash."""
    return re.sub(r"\\(.)", lambda x: f"[{x[1]}]" if x[1] in "*?[" else x[1], text, flags=re.DOTALL)


def escape(name: str) -> str:
    return re.sub(r"[\\*?\[]", r"\\\g<0>", name)


def _as_text(entry: object) -> str:
    text = os.fspath(entry) if isinstance(entry, os.PathLike) else entry
    if not isinstance(text, str) or not text or "\0" in text:
        raise InputError(f"A file pattern must be text or a path, not {entry!r:.80}.")
    return text


def _with_options(text: str) -> Pattern:
    if "&" not in text:
        return Pattern(text)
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
