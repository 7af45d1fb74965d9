"""Which columns two tables have in common.

Columns are paired by name, overlooking case and spacing. The rest are paired if their values are
alike, and above all if they agree in records that share a unique value of a namesake column.
"""

from collections.abc import Collection, Hashable
from difflib import SequenceMatcher

import numpy as np
import pandas as pd
import pyarrow as pa

from shoal._errors import InputError
from shoal.pipeline.io.tables import find_column
from shoal.tasks.linkage.auto.columns import (
    ENOUGH_RECORDS,
    Names,
    cleaner_for,
    holds_containers,
    some_values,
)
from shoal.tasks.linkage.encoding.cleaning import TEXT
from shoal.tasks.linkage.encoding.tables import Column, Tables, encode, spread
from shoal.tasks.linkage.encoding.tfidf import tfidf

_JOINED, _MOST_ANCHORS = 2000, 2000
_MOST_UNNAMED_PAIRS = 10_000
_LEAST_LIKENESS = 0.5


def pair_columns(
    tables: Tables, excluded: Collection[Hashable]
) -> tuple[list[Names], dict[Hashable, str]]:
    """Pair columns by name, and the rest by their values. Return the reasons for the others too."""
    pairs: list[Names] = []
    ours, theirs = [], [name for name in tables.right.columns if name not in excluded]
    for name in tables.left.columns:
        if name not in excluded:
            try:
                theirs.remove(find_column(tables.right, name, "right"))
                pairs.append((name, None))
            except ValueError:
                ours.append(name)
    for name, right in _alike(ours, theirs, tables, pairs):
        pairs.append((name, right))
        ours.remove(name)
        theirs.remove(right)
    pairs.sort(key=lambda names: tables.left.columns.get_loc(names[0]))
    reasons = dict.fromkeys(ours, "only in the left table")
    return pairs, reasons | dict.fromkeys(theirs, "only in the right table")


def _alike(
    ours: list[Hashable], theirs: list[Hashable], tables: Tables, named: list[Names]
) -> list[Names]:
    """Pair columns whose values are made of the same letter triples, the most alike first.

    Records that the `named` pairs of columns show to be the same have the last word.
    """
    if not ours or not theirs:
        return []
    if len(ours) * len(theirs) > _MOST_UNNAMED_PAIRS:
        raise InputError(
            f"{len(ours):,} columns of the left table and {len(theirs):,} of the right have no "
            f"namesake: over the limit of {_MOST_UNNAMED_PAIRS:,} ways to pair them. Give them the "
            "same names, or pass comparisons (--config)."
        )
    sides = [*(tables.left[name] for name in ours), *(tables.right[name] for name in theirs)]
    encoded = [_encoded(side) for side in sides]
    values = [column.values.to_pylist() for column in encoded]
    codes = np.arange(len(sides))
    vectors = tfidf(
        Column(codes, codes, pa.array([" ".join(each[:_JOINED]) for each in values], TEXT))
    )
    likeness = (vectors[: len(ours)] @ vectors[len(ours) :].T).toarray()
    sets = [set(each) for each in values]
    lengths = [np.mean([*map(len, each)] or [1]) for each in values]
    for (i, j), cosine in np.ndenumerate(likeness.copy()):
        first, second = values[i], values[len(ours) + j]
        shared = len(sets[i] & sets[len(ours) + j]) / max(min(len(first), len(second)), 1)
        shared **= 0.5 if lengths[i] > 5 else 1  # Long values are seldom shared by chance.
        shorter, longer = sorted([lengths[i], lengths[len(ours) + j]])
        # Any two columns of numbers are made of the same triples, so they must share values.
        is_words = sum(map(str.isalpha, "".join(first[:50]))) > len(first[:50]) * lengths[i] / 3
        labels = SequenceMatcher(None, str(ours[i]).casefold(), str(theirs[j]).casefold()).ratio()
        likeness[i, j] = (cosine * (1 if is_words else 0.4) + shared) * (shorter / longer) ** 0.5
        likeness[i, j] += 0.2 * labels
    likeness += _agreement(encoded[: len(ours)], encoded[len(ours) :], _anchors(named, tables))
    pairs = []
    while likeness.max() >= _LEAST_LIKENESS:
        i, j = np.unravel_index(likeness.argmax(), likeness.shape)
        pairs.append((ours[i], theirs[j]))
        likeness[i, :] = likeness[:, j] = 0
    return pairs


def _anchors(named: list[Names], tables: Tables) -> np.ndarray:
    """Return (2, pairs) rows that share a value which no other row has."""
    found = [np.zeros((2, 0), int)]
    for names in named:
        if not any(map(holds_containers, tables.series(*names))):
            left, right, _ = tables.column(*names, "text")
            ours, theirs = (np.flatnonzero(~pd.Index(x).duplicated(False)) for x in (left, right))
            shared, here, there = np.intersect1d(left[ours], right[theirs], True, True)
            found.append(np.stack([ours[here], theirs[there]])[:, shared >= 0])
    pairs = np.hstack(found)
    return pairs[:, spread(pairs.shape[1], _MOST_ANCHORS)]


def _agreement(ours: list[Column], theirs: list[Column], anchors: np.ndarray) -> np.ndarray:
    """Return twice how much more often each two columns agree in the anchors than by chance.

    It is -1 for two that the anchors often fill, but seldom both: they are for different kinds.
    """
    left, right = [_hashes(x, anchors[0]) for x in ours], [_hashes(x, anchors[1]) for x in theirs]
    agreement = np.zeros((len(ours), len(theirs)))
    for i, j in np.ndindex(agreement.shape):
        has_both = (left[i] != 0) & (right[j] != 0)
        first, second = left[i][has_both], right[j][has_both]
        by_chance = np.count_nonzero(left[i]) * np.count_nonzero(right[j]) / max(len(has_both), 1)
        if len(first) >= ENOUGH_RECORDS:
            agreement[i, j] = 2 * (np.mean(first == second) - np.mean(first == second[::-1]))
        elif by_chance > 2 * ENOUGH_RECORDS:
            agreement[i, j] = -1
    return agreement


def _hashes(column: Column, rows: np.ndarray) -> np.ndarray:
    """Return a hash of each row's value, or 0 if it is missing."""
    codes = column.left[rows]
    values = column.values.take(pa.array(codes, mask=codes < 0)).fill_null("")
    return pd.util.hash_array(values.to_numpy(zero_copy_only=False)) * (codes >= 0)


def _encoded(side: pd.Series) -> Column:
    try:
        return encode([side], cleaner_for(tuple(some_values(side)), always=True))
    except InputError:
        missing = np.full(len(side), -1)
        return Column(missing, missing, pa.array([], TEXT))
