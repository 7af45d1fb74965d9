"""Where a text's rows end, found near any offset without reading all that comes before it.

A line break inside quotes ends no row. Only a run of an odd number of quotation marks changes
whether we are inside. At a cell's start, it opens the cell or closes one that was open. Anywhere
else it closes the cell, or is an inch sign: either way we are outside after it, whatever came
before. So it is enough to look back as far as the last of those.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

#: Returns a text's bytes from one offset to another, or to its end.
Read = Callable[[int, int], bytes]

#: No parser takes a longer cell, so a stretch as long that has no quotation mark is outside.
LONGEST_CELL = 1 << 21
_NEAR = 1 << 16
_QUOTE, _SPACE, _CR, _LF = b'" \r\n'


class _Quotes(NamedTuple):
    #: Where each odd run starts, whether it leaves us inside, and whether that is certain.
    places: np.ndarray
    are_inside: np.ndarray
    are_certain: np.ndarray

    def inside_at(self, offsets: np.ndarray) -> np.ndarray:
        return np.append(False, self.are_inside)[np.searchsorted(self.places, offsets)]


def row_ends(text: bytes, delimiter: str | None) -> np.ndarray:
    """Return the offset after each row of text that starts with one. JSON has no delimiter."""
    data = np.frombuffer(text, np.uint8)
    is_end = data == _LF
    if delimiter and b"\r" in text:
        is_end[:-1] |= (data[:-1] == _CR) & ~is_end[1:]
    ends = np.flatnonzero(is_end)
    if delimiter and b'"' in text:
        ends = ends[~_quotes(text, delimiter).inside_at(ends)]
    return ends + 1


def row_start(read: Read, first: int, offset: int, delimiter: str | None) -> int:
    """Return the start of the first row at or after `offset`, or else the text's end.

    A row starts at `first`.
    """
    if offset <= first:
        return first
    start = offset - 1 if delimiter is None else _known_from(read, first, offset - 1, delimiter)
    ahead = _NEAR
    while True:
        text = read(start, offset + ahead)
        ends = start + row_ends(text, delimiter)
        if len(later := ends[ends >= offset]):
            return int(later[0])
        # A quote that stays open for so long is an error, which the parser will name.
        is_open = ahead > LONGEST_CELL and delimiter and b"\n" in text[offset - start :]
        if start + len(text) < offset + ahead or is_open:
            return start + len(text)
        ahead *= 4


def ends_in_quotes(text: bytes, delimiter: str) -> bool:
    start = _known_from(lambda a, b: text[a:b], 0, len(text), delimiter)
    return bool(_quotes(text[start:], delimiter).are_inside[-1:].any())


def _known_from(read: Read, first: int, offset: int, delimiter: str) -> int:
    """Return a line's start, from which on the quotes tell the truth about `offset`."""
    back = _NEAR
    while offset - back > first:
        text = read(offset - back, offset + 1)
        cut = min((n + 1 for n in map(text.find, b"\n\r") if n >= 0), default=len(text))
        if back >= LONGEST_CELL and b'"' not in text[:LONGEST_CELL]:
            return offset - back
        if b'"' in text:
            # The last run may be cut short.
            quotes = _quotes(text[cut:].rstrip(b'"'), delimiter)
            if quotes.are_certain.any():
                return offset - back + cut
        back = max(2 * back, LONGEST_CELL)
    return first


def _quotes(text: bytes, delimiter: str) -> _Quotes:
    data = np.frombuffer(b"\n" + text, np.uint8)
    marks = np.flatnonzero(data == _QUOTE)
    firsts = np.flatnonzero(np.diff(marks, prepend=-2) > 1)
    places = marks[firsts[np.diff(firsts, append=len(marks)) % 2 == 1]]
    before = places - 1
    spaced = np.flatnonzero(data[before] == _SPACE)
    while delimiter != " " and len(spaced):  # The parser skips spaces at a cell's start.
        before[spaced] -= 1
        spaced = spaced[data[before[spaced]] == _SPACE]
    starts = b"\r\n" + (b" \t" if delimiter == " " else delimiter.encode())
    toggles = np.isin(data[before], list(starts))
    count = np.cumsum(toggles)
    since: np.ndarray = count - np.maximum.accumulate(np.where(toggles, 0, count))
    return _Quotes(places - 1, since % 2 == 1, ~toggles)
