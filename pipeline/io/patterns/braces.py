"""Brace expansion, as in bash, within limits that are checked before anything is made."""

import re
from itertools import pairwise
from string import ascii_lowercase, ascii_uppercase

import bracex

from shoal._errors import InputError

_MOST_PATTERNS, _MOST_CHARACTERS = 1_000_000, 2**28
_LONGEST, _DEEPEST = 8192, 32
_LETTERS = ascii_uppercase + ascii_lowercase
_LETTER_RANGE = re.compile(r"\\.|{([a-zA-Z])\.\.([a-zA-Z])(?:\.\.-?(\d+))?}")


def expand_braces(*texts: str) -> list[list[str]]:
    """Return the expansions of each text. Backslashes stay, for the caller to read.

    >>> expand_braces("p{08..09}.{a,b}")
    [['p08.a', 'p08.b', 'p09.a', 'p09.b']]
    """
    expanded, patterns_left, characters_left = [], _MOST_PATTERNS, _MOST_CHARACTERS
    for text in texts:
        found, (_, longest) = [text], _scan(text)
        if longest > _LONGEST:
            raise InputError(f"The pattern {_shown(text)} is over {_LONGEST:,} characters long.")
        if "{" in text:
            # bracex limits only their number, and takes 0 for no limit.
            limit = max(1, min(patterns_left, characters_left // max(1, longest)))
            plain = re.sub(r"\\.|\$(?={)", lambda x: "\\" + x[0][-1], text)  # ${ is no variable.
            plain = _LETTER_RANGE.sub(_letters, plain)
            try:
                found = bracex.expand(plain, keep_escapes=True, limit=limit) or [""]
            except bracex.ExpansionLimitException:
                raise InputError(
                    f"With the braces in {_shown(text)}, there are over {_MOST_PATTERNS:,} "
                    f"patterns, or over {_MOST_CHARACTERS >> 20} MiB of them. Use a wildcard."
                ) from None
        patterns_left -= len(found)
        characters_left -= len(found) * longest
        expanded.append(found)
    return expanded


def split_at_commas(text: str) -> list[str]:
    """Cut a text at the commas that no braces enclose."""
    commas, _ = _scan(text)
    return [text[start + 1 : stop] for start, stop in pairwise([-1, *commas, len(text)])]


def _letters(found: re.Match[str]) -> str:
    """Spell out a range from one case to the other, in which bracex would have [ and \\ too."""
    if not found[1] or found[1].islower() == found[2].islower():
        return found[0]
    first, last = map(_LETTERS.index, found.group(1, 2))
    letters = _LETTERS[first : last + 1] or _LETTERS[last : first + 1][::-1]
    chosen = letters[:: int(found[3] or 1) or 1]
    return f"{{{','.join(chosen)}}}" if len(chosen) > 1 else chosen


def _scan(text: str) -> tuple[list[int], int]:
    """Return the places of the outermost commas, and a bound on the length of an expansion.

    bracex would take unbalanced braces for text, and recurse into deep ones without end.
    """
    commas, length = [], 0
    # For each open group: its place, the length before it, and that after each choice so far.
    groups: list[tuple[int, int, list[int]]] = []
    for found in re.finditer(r"\\.|[^\\{},]+|.", text, re.DOTALL):
        if found[0] == "{":
            groups.append((found.start(), length, []))
            if len(groups) > _DEEPEST:
                raise InputError(f"The braces in {_shown(text)} are nested over {_DEEPEST} deep.")
        elif found[0] == "}" and not groups:
            break
        elif found[0] == "}":
            start, before, ends = groups.pop()
            length = max(length, *ends) if ends else before + found.end() - start
        elif found[0] == "," and groups:
            groups[-1][2].append(length)
            length = groups[-1][1]
        else:
            length += len(found[0])
            commas += [found.start()] * (found[0] == ",")
    else:
        if not groups:
            return commas, length
    raise InputError(f"The braces in {_shown(text)} are unbalanced. Write \\{{ or \\}} for one.")


def _shown(text: str) -> str:
    return repr(text if len(text) <= 200 else f"{text[:200]}...")
