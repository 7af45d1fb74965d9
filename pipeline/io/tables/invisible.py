"""Characters that cannot be seen, and ids that differ only in them.

Text that was pasted from a page or a document brings stray spaces and zero-width marks with it.
An id keeps its spelling unless another one looks the same, so that results still join to the
user's own tables.
"""

import unicodedata
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shoal.pipeline import exact

#: Unicode's other spaces, for a class of characters in a pattern.
SPACES = "\u00a0\u1680\u2000-\u200a\u202f\u205f\u3000"
#: Likewise the soft hyphen, the spaces of no width, and the marks of writing direction.
ZERO_WIDTH = "\u00ad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff"
#: These change how Persian, Indic scripts and emoji are drawn, but do nothing beside ASCII.
_JOINERS = "\u200c\u200d"
_ODD = f"[{SPACES}{ZERO_WIDTH}{_JOINERS}]|^ | $|  "
_STEPS = (
    (f"[{ZERO_WIDTH}]", ""),
    (f"[ {SPACES}]+", " "),
    (f"(^|[ -~])[{_JOINERS}]+", r"\1"),
    ("^ +| +$|( ) +", r"\1"),
)


def as_seen(text: Any) -> Any:
    """Return Arrow text without zero-width marks, and with one plain space between its words."""
    if not pc.any(pc.match_substring_regex(text, _ODD)).as_py():
        return text
    for pattern, replacement in _STEPS:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def looks_of(ids: pd.Index) -> pd.Index:
    """Return ids of text `as_seen`, and composed. If none can change, it is the same index."""
    if ids.inferred_type != "string":
        return ids
    try:
        text = pa.array(ids.array, pa.large_string(), from_pandas=True)
    except UnicodeError:  # Files' names that were not Unicode.
        return ids
    if (seen := _composed(as_seen(text))) is text:
        return ids
    seen = pc.if_else(pc.equal(seen, ""), text, seen)  # An id that shows nothing is like no other.
    return pd.Index(seen.to_pandas(), dtype=ids.dtype, name=ids.name)


def _composed(text: Any) -> Any:
    if pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        return text
    cells = text.to_pylist()
    composed = [cell and unicodedata.normalize("NFC", cell) for cell in cells]
    return text if composed == cells else pa.array(composed, text.type)


def one_spelling(ids: pd.Index) -> pd.Index:
    """Given distinct ids, spell plainly those that look like another. The rest stay as they are.

    If no two look alike, the result is the very same index.
    """
    if (looks := looks_of(ids)) is ids or looks.is_unique:
        return ids
    return ids.where(~looks.duplicated(keep=False), looks)


def merge_lookalikes(*columns: pd.Series) -> list[pd.Series]:
    """Return columns of ids with `one_spelling` for all of them together."""
    try:
        own = [pd.Index(np.asarray(x.dropna().unique()), tupleize_cols=False) for x in columns]
    except TypeError:  # What cannot be hashed is no id, as the caller will say.
        return list(columns)
    texts = [ids for ids in own if ids.inferred_type == "string"]
    if not texts or (spelled := one_spelling(ids := texts[0].append(texts[1:]).unique())) is ids:
        return list(columns)
    plain = dict(zip(ids, spelled, strict=True))
    return [
        column.map(plain) if ids.inferred_type == "string" else column
        for column, ids in zip(columns, own, strict=True)
    ]


def find_ids(wanted: pd.Index, known: pd.Index) -> np.ndarray:
    """Return where each id is among the known ones, or else where one that looks like it is, or -1.

    The exact spelling comes first, since the known ids may have several that look alike.
    """
    found = exact.positions(wanted, known)
    if not len(lost := np.flatnonzero(found < 0)) or known.inferred_type != "string":
        return found
    if (looks := looks_of(known)) is known:
        found[lost] = exact.positions(looks_of(wanted[lost]), known)
    else:
        firsts = np.flatnonzero(~looks.duplicated())
        found[lost] = np.append(firsts, -1)[exact.positions(looks_of(wanted[lost]), looks[firsts])]
    return found
