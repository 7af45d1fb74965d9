"""Strings as sparse vectors: of their character n-grams, or of the members of a set."""

import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from shoal.tasks._jit import frozen
from shoal.tasks.linkage.encoding.cleaning import CLEANERS, TEXT, clean_text, rewrite
from shoal.tasks.linkage.encoding.codes import code_counts
from shoal.tasks.linkage.encoding.strings import to_texts
from shoal.tasks.linkage.encoding.tables import Column
from shoal.tasks.linkage.kernels.vectors import Vectors

_SPACE, _NOTHING = pa.scalar(" ", TEXT), pa.scalar("", TEXT)


def as_vectors(matrix: csr_array) -> Vectors:
    """Give a matrix the types that the kernels are compiled for."""
    return Vectors(
        frozen(matrix.indptr, np.int64),
        frozen(matrix.indices, np.uint32),
        frozen(matrix.data, np.float64),
        int(matrix.shape[1]),
    )


def bigram_counts(values: pa.LargeStringArray) -> csr_array:
    """Count the pairs of letters in each word and the spaces around it, as recordlinkage does."""
    values = pc.ascii_lower(rewrite(values, _without_marks))
    return _gram_counts(pc.binary_join(_words(values), _SPACE), 2)


def tfidf(column: Column) -> csr_array:
    """Weigh the character triples of each value by their rarity among the records.

    Spaces and punctuation are dropped first, since codes and names are split up in many ways.
    """
    return _by_rarity(
        _gram_counts(pc.replace_substring(clean_text(column.values), " ", ""), 3), column
    )


def codes(column: Column) -> csr_array:
    """Weigh the codes in each value by their rarity among the records."""
    return _by_rarity(code_counts(clean_text(column.values)), column)


def words(column: Column) -> csr_array:
    """Weigh the words of each value by their rarity among the records."""
    return _by_rarity(members(column.values, None, "text"), column)


def holders(matrix: csr_array, counts: np.ndarray) -> np.ndarray:
    """Count the records with each term, given how many have each row."""
    return np.bincount(matrix.indices, np.repeat(counts, np.diff(matrix.indptr)), matrix.shape[1])


def _by_rarity(matrix: csr_array, column: Column) -> csr_array:
    """Return rows of unit length, with the terms numbered from the rarest."""
    counts, sizes = column.counts(), np.diff(matrix.indptr)
    held = holders(matrix, counts)
    rarity = np.log((1 + counts.sum()) / (1 + held)) + 1
    weights = (1 + np.log(matrix.data)) * rarity[matrix.indices]
    rows = np.repeat(np.arange(len(sizes)), sizes)
    weights /= np.sqrt(np.bincount(rows, weights**2, len(sizes)))[rows]
    rank = np.argsort(np.argsort(held, kind="stable")).astype(matrix.indices.dtype)
    matrix = csr_array((weights, rank[matrix.indices], matrix.indptr), matrix.shape)
    matrix.sort_indices()
    return matrix


def members(values: pa.LargeStringArray, separator: str | None, clean: str | None) -> csr_array:
    """Mark the members of each value: its parts between separators, or else its words."""
    if separator is None:
        lists = _words(CLEANERS[clean](values) if clean else values)
    else:
        lists = pc.split_pattern(values, separator)
    parts = pc.utf8_trim_whitespace(lists.flatten())
    if clean and separator is not None:
        parts = CLEANERS[clean](parts)
    kept = pc.not_equal(parts, _NOTHING).to_numpy(zero_copy_only=False)
    terms = parts.dictionary_encode().indices.to_numpy()[kept]
    matrix = _counted(lists.value_parent_indices().to_numpy()[kept], terms, len(values))
    matrix.data[:] = 1
    return matrix


def _words(values: pa.LargeStringArray) -> pa.ListArray:
    return pc.utf8_split_whitespace(pc.utf8_trim_whitespace(values))


def _without_marks(text: str) -> str:
    return "".join(
        c for c in unicodedata.normalize("NFKD", text.lower()) if not unicodedata.combining(c)
    )


def _gram_counts(values: pa.LargeStringArray, size: int) -> csr_array:
    padded = pc.binary_join_element_wise(_SPACE, values, _SPACE, _NOTHING)
    (symbols, starts, alphabet, _), widths = to_texts(padded, join_marks=False)
    grams = np.zeros(len(symbols), np.int64)
    inside = np.ones(len(symbols), bool)
    for shift in range(size):
        grams = grams * alphabet + np.roll(symbols, -shift)
        if shift:
            inside[starts[1:] - shift] = False
    rows = np.repeat(np.arange(len(values), dtype=np.int32), widths)
    return _counted(rows[inside], pd.factorize(grams[inside])[0].astype(np.int32), len(values))


def _counted(rows: np.ndarray, terms: np.ndarray, height: int) -> csr_array:
    shape = (height, int(terms.max(initial=0)) + 1)
    return csr_array((np.ones(len(rows)), (rows, terms)), shape)
