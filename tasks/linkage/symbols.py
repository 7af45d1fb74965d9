"""Strings as the kernels read them: one small integer for each character that a reader sees."""

import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shoal.tasks.linkage.string_kernels import Texts, sign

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


def to_texts(values: pa.LargeStringArray) -> Texts:
    """Encode distinct strings. A letter with its combining marks is one symbol."""
    widths = pc.utf8_length(values).to_numpy().astype(np.int32)
    points, lengths = _code_points(values), widths
    roles = {int(point): _role(chr(point)) for point in np.flatnonzero(np.bincount(points))}
    if _JOINING.intersection(roles.values()):
        points, lengths = _join_clusters(values, points, widths, roles)
    used = np.bincount(points, minlength=1) > 0
    symbols = (np.cumsum(used) - 1).astype(np.uint32)[points]
    starts = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    alphabet = int(used.sum())
    signatures = sign(symbols, starts, alphabet)
    return Texts(symbols, starts, widths, signatures, alphabet, int(lengths.max(initial=0)))


def _code_points(values: pa.LargeStringArray) -> np.ndarray:
    as_one_list = pa.LargeListArray.from_arrays([0, len(values)], values)
    joined = pc.binary_join(as_one_list, pa.scalar("", pa.large_string()))[0].as_py()
    if joined.isascii():
        return np.frombuffer(joined.encode(), np.uint8)
    return np.frombuffer(joined.encode("utf-32-le"), np.int32)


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
