"""Strings as the kernels read them: one small integer for each character that a reader sees.

As in recordlinkage, a letter with its combining marks is one character for Jaro and the edit
distances, while a distance is divided by a length in code points. Unless it is cleaned, a
precomposed letter differs from the same letter with a combining accent.
"""

import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shoal.tasks._jit import frozen
from shoal.tasks.linkage.encoding.cleaning import utf8_bytes
from shoal.tasks.linkage.kernels.strings import Texts

_CODE_POINTS = 0x110000
# The viramas that bind two consonants into one conjunct: Devanagari, Bengali, Gujarati, Oriya,
# Telugu and Malayalam.
_VIRAMAS = "\u094d\u09cd\u0acd\u0b4d\u0c4d\u0d4d"
_EXTENDERS = re.compile("[\u0e33\u0eb3\u200c\uff9e\uff9f\U0001f3fb-\U0001f3ff]")
# Unicode's grapheme clusters, written over the letters of `_role`: line ends and controls, then
# flags, conjuncts, joined emoji, Hangul syllables or any one character, with the marks that follow.
_CLUSTER = re.compile(
    "rn|[rnx]|(?:ff|c(?:[mz]*v[mvz]*c)+|p(?:[mv]*zp)+|L*(?:[VO]V*|C)T*|L+|T+|.)[msvz]*"
)
_JOINING = set("msvzfrLVT")


def to_texts(values: pa.LargeStringArray, *, join_marks: bool = True) -> tuple[Texts, np.ndarray]:
    """Encode strings, and return their lengths in code points too.

    With `join_marks`, a letter with its combining marks is one symbol.
    """
    data, starts = utf8_bytes(values)
    if data.max(initial=0) < 128:
        widths = np.diff(starts).astype(np.int32)
        if not (data == ord("\r")).any():  # With a line feed, that is one symbol.
            return Texts(data, starts, 128, int(widths.max(initial=0))), widths
    widths = pc.utf8_length(values).to_numpy().astype(np.int32)
    points, lengths = np.frombuffer(data.tobytes().decode().encode("utf-32-le"), np.int32), widths
    roles = {int(point): _role(chr(point)) for point in np.flatnonzero(np.bincount(points))}
    if join_marks and _JOINING.intersection(roles.values()):
        points, lengths = _join_clusters(values, points, widths, roles)
    used = np.bincount(points, minlength=1) > 0
    alphabet = int(used.sum())
    symbols = (np.cumsum(used) - 1).astype(np.uint8 if alphabet <= 256 else np.uint32)[points]
    starts = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    return Texts(frozen(symbols), frozen(starts), alphabet, int(lengths.max(initial=0))), widths


def _role(character: str) -> str:
    category = unicodedata.category(character)
    if character in _VIRAMAS:
        return "v"
    if category[0] == "M" or _EXTENDERS.match(character):
        return "s" if category == "Mc" else "m"
    if "\u1100" <= character <= "\u11ff":  # Hangul's leading, vowel and trailing letters.
        return "L" if character < "\u1160" else "V" if character < "\u11a8" else "T"
    if "\uac00" <= character <= "\ud7a3":  # Its closed and open syllables.
        return "C" if (ord(character) - 0xAC00) % 28 else "O"
    if "\U0001f1e6" <= character <= "\U0001f1ff":
        return "f"  # Half of a flag.
    in_script = chr(ord(character) & ~0x7F | 0x4D) in _VIRAMAS
    if in_script and category == "Lo" and 0x15 <= ord(character) & 0x7F <= 0x39:
        return "c"  # A consonant that can form conjuncts.
    other = {"So": "p", "Cc": "x"}.get(category, "-")
    return {"\r": "r", "\n": "n", "\u200d": "z"}.get(character, other)


def _join_clusters(
    values: pa.LargeStringArray, points: np.ndarray, widths: np.ndarray, roles: dict[int, str]
) -> tuple[np.ndarray, np.ndarray]:
    """Replace each cluster of several code points by a number of its own."""
    starts = np.cumsum(widths, dtype=np.int64) - widths
    joining = np.isin(points, [point for point, role in roles.items() if role in _JOINING])
    points, lengths = points.astype(np.int32), widths.copy()
    numbers: dict[str, int] = {}
    for row in np.flatnonzero(np.logical_or.reduceat(joining, starts)):
        text = values[int(row)].as_py()
        for cluster in _CLUSTER.finditer(text.translate(roles)):
            first, end = cluster.span()
            if end - first > 1:
                number = numbers.setdefault(text[first:end], _CODE_POINTS + len(numbers))
                points[starts[row] + first] = number
                points[starts[row] + first + 1 : starts[row] + end] = -1
                lengths[row] -= end - first - 1
    return points[points >= 0], lengths
