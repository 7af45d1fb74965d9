"""The codes inside text, such as model numbers and sizes, as terms of a sparse vector.

A code is split up in many ways: DSC-H50, DSCH50B, dsc h 50. What stays is its number, and the
letters next to that. So each whole number is a term, and is one again with each of the few letters
before it and after it. ELPLP12 and ELPLP13 share none.
"""

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.sparse import csr_array

from shoal.tasks.linkage.encoding.cleaning import utf8_bytes

_LETTERS = 3
_BASE = 0x9E3779B97F4A7C15


def code_counts(values: pa.LargeStringArray) -> csr_array:
    """Count the terms of values that are cleaned as text."""
    data, starts = utf8_bytes(values)
    is_kept = data != ord(" ")
    rows = np.repeat(np.arange(len(values)), np.diff(starts))[is_kept]
    symbols, after_space = data[is_kept], np.roll(~is_kept, 1)[is_kept]
    is_digit = (symbols >= ord("0")) & (symbols <= ord("9"))
    goes_on = is_digit & np.roll(is_digit, 1) & (np.diff(rows, prepend=-1) == 0)
    # 910-001799 is one number to some, and two to others.
    apart, joined = (_runs(is_digit, each) for each in (goes_on & ~after_space, goes_on))
    firsts, ends = np.divmod(np.union1d(apart, joined), len(symbols) + 1)
    spans = [(firsts - n, ends) for n in range(_LETTERS + 1)]
    spans += [(firsts, ends + n) for n in range(1, _LETTERS + 1)]
    owners = np.tile(rows[firsts], len(spans))
    firsts, ends = map(np.concatenate, zip(*spans, strict=True))
    bounds = np.searchsorted(rows, np.arange(len(values) + 1))
    inside = (firsts >= bounds[owners]) & (ends <= bounds[owners + 1])
    terms = pd.factorize(_hashes(symbols, firsts[inside], ends[inside]))[0]
    shape = len(values), int(terms.max(initial=0)) + 1
    return csr_array((np.ones(len(terms)), (owners[inside], terms)), shape)


def _runs(is_digit: np.ndarray, goes_on: np.ndarray) -> np.ndarray:
    """Return the first place of each number and its end, packed in one integer."""
    firsts = np.flatnonzero(is_digit & ~goes_on)
    ends = np.flatnonzero(is_digit & ~np.roll(goes_on, -1)) + 1
    return firsts * (len(is_digit) + 1) + ends


def _hashes(symbols: np.ndarray, firsts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return a polynomial hash of each span, from the sums of all prefixes."""
    rising, falling = (
        np.full(len(symbols), base, np.uint64).cumprod() for base in (_BASE, pow(_BASE, -1, 2**64))
    )
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(rising * symbols)])
    return (sums[ends] - sums[firsts]) * falling[firsts]
