"""Cleaners, which give one spelling to values that differ only in form. Each keeps every script."""

import html
import re
import unicodedata
from collections.abc import Callable
from hashlib import blake2s
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shoal.pipeline.io.tables import MISSING_WORDS
from shoal.pipeline.io.tables.dates import to_iso, to_moments
from shoal.tasks._jit import frozen
from shoal.tasks.linkage.kernels.strings import squeeze

TEXT = pa.large_string()

# Latin letters that Unicode does not split into a letter and a mark.
_STROKED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ħ": "h", "ı": "i", "æ": "ae", "œ": "oe"})
# Accents go from Latin and Greek letters, and vowel points from Hebrew and Arabic ones. In other
# scripts a mark makes another letter.
_ACCENTS = re.compile(
    "(?<=[a-zA-Z\u0370-\u03ff])[\u0300-\u036f]+|[\u0591-\u05bd\u05c1\u05c2\u064b-\u0652]"
)
_DEBRIS = re.compile(f"[\x80-\xff{bytes(range(0x80, 0xA0)).decode('cp1252', 'ignore')}]")
_ENTITY = r"&(?:#\d+|#x[0-9a-fA-F]+|[a-zA-Z]+);"
_NO_CHARACTER = re.compile(r"&#[0-9]{10,}")  # `html.unescape` fails on very long numbers.
_SOUNDS = str.maketrans("bfpvcgjkqsxzdtlmnraeiouy", "111122222222334556000000", "hw")
# Each byte's replacement: letters in lower case, and a space for punctuation.
_FOLDED = frozen(
    [ord(chr(n).lower()) if chr(n).isalnum() else 32 for n in range(128)] + [*range(128, 256)],
    np.uint8,
)


def utf8_bytes(values: pa.LargeStringArray) -> tuple[np.ndarray, np.ndarray]:
    """Return a view of the bytes of all values, and where each starts and the last ends."""
    _, offsets, content = values.buffers()
    if not len(values):
        return frozen([], np.uint8), frozen([0], np.int64)
    starts = np.frombuffer(offsets, np.int64)[values.offset : values.offset + len(values) + 1]
    data = np.frombuffer(content or b"", np.uint8)[starts[0] : starts[-1]]
    return frozen(data), frozen(starts - starts[0] if starts[0] else starts)


def rewrite(values: pa.LargeStringArray, function: Callable[[str], Any], chosen: Any = None) -> Any:
    """Apply a Python function to the chosen values: by default, those that are not plain ASCII."""
    if chosen is None:
        if utf8_bytes(values)[0].max(initial=0) < 128:
            return values
        chosen = pc.invert(pc.string_is_ascii(values))
    chosen = chosen.fill_null(False)
    rewritten = [function(text) for text in values.filter(chosen).to_pylist()]
    return pc.replace_with_mask(values, chosen, pa.array(rewritten, TEXT))


def clean_case(values: pa.LargeStringArray) -> pa.LargeStringArray:
    """Fold case, and nothing else."""
    return pc.ascii_lower(rewrite(values, str.casefold))


def clean_accents(values: pa.LargeStringArray) -> pa.LargeStringArray:
    """Drop accents, and nothing else."""
    return rewrite(values, _without_accents)


def clean_text(values: pa.LargeStringArray) -> pa.LargeStringArray:
    """Keep letters and digits, in lower case and without accents, with one space between words."""
    values = _without_missing_words(values)
    if (utf8_bytes(values)[0] == ord("&")).any():
        values = rewrite(values, _unescape, pc.match_substring_regex(values, _ENTITY))
    values = rewrite(values, _letters_and_digits)
    data, starts = squeeze(*utf8_bytes(values), _FOLDED)
    return pa.LargeStringArray.from_buffers(len(values), pa.py_buffer(starts), pa.py_buffer(data))


def clean_legible(values: pa.LargeStringArray) -> pa.LargeStringArray:
    """Clean as text, but make garbled values unlike all others. They are made of few symbols."""
    return clean_text(rewrite(values, _unless_garbled))


def is_garbled(text: str) -> bool:
    """Say whether text is mostly what is left of other scripts after reading them as Latin-1."""
    debris = len(_DEBRIS.findall(text))
    return debris > max(len(text) - text.count(" ") - debris, 2)


def clean_phone(values: pa.LargeStringArray) -> pa.LargeStringArray:
    """Keep the last nine digits, which a country code or a trunk prefix does not change."""
    values = rewrite(values, lambda text: re.sub(r"\d", lambda d: str(int(d[0])), text))
    extension_or_other = r"(?i)(?:ext\.?|x|#)\s*\d{1,5}\s*$|\.0$|\D"
    return pc.utf8_slice_codeunits(pc.replace_substring_regex(values, extension_or_other, ""), -9)


def clean_email(values: pa.LargeStringArray) -> pa.LargeStringArray:
    """Fold case, and drop a display name, `mailto:`, spaces and a `+tag`."""
    values = clean_case(_without_missing_words(values))
    values = pc.replace_substring_regex(values, r"^.*<|>.*$|mailto:|\s", "")
    return pc.replace_substring_regex(values, r"([^+@])\+[^@]*@", r"\1@")


def clean_date(values: pa.LargeStringArray) -> pa.LargeStringArray:
    """Spell dates as year, month and day. What is not a date is cleaned as text."""
    return clean_text(pc.coalesce(to_iso(values)[0], values))


def cleaned_dates(values: pa.LargeStringArray) -> pd.DatetimeIndex:
    """Read the days that `clean_date` has spelled, with NaT for other text."""
    days = pc.utf8_slice_codeunits(values, 0, len("2020 01 31"))
    return to_moments(pc.replace_substring(days, " ", "-")).tz_localize(None).as_unit("us")


def soundex(values: pa.LargeStringArray) -> pa.LargeStringArray:
    """Give names that sound alike in English one code. Other scripts are only cleaned as text."""
    values = clean_text(values)
    return rewrite(values, _soundex, pc.match_substring_regex(values, "^[a-z][a-z ]*$"))


CLEANERS = {
    "text": clean_text,
    "legible": clean_legible,
    "case": clean_case,
    "accents": clean_accents,
    "phone": clean_phone,
    "email": clean_email,
    "date": clean_date,
    "soundex": soundex,
}


def _without_missing_words(values: pa.LargeStringArray) -> pa.LargeStringArray:
    missing = pc.is_in(values, pa.array(MISSING_WORDS, TEXT))
    return pc.if_else(missing, pa.scalar("", TEXT), values) if missing.true_count else values


def _unless_garbled(text: str) -> str:
    if not is_garbled(text):
        return text
    return "".join(chr(ord("a") + byte % 26) for byte in blake2s(text.encode()).digest()[:12])


def _unescape(text: str) -> str:
    return html.unescape(_NO_CHARACTER.sub(" ", text))


def _without_accents(text: str) -> str:
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text)))


def _letters_and_digits(text: str) -> str:
    text = _without_accents(text.casefold()).translate(_STROKED)
    if text.isascii():
        return text
    return "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in text)


def _soundex(name: str) -> str:
    first = name[0].translate(_SOUNDS) or "0"
    sounds = re.sub(r"(.)\1+", r"\1", first + name[1:].replace(" ", "").translate(_SOUNDS))
    return (name[0] + sounds[1:].replace("0", "") + "000")[:4]
