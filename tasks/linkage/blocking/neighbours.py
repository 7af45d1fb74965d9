"""The search for each record's nearest neighbours by TF-IDF."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shoal import pipeline
from shoal.tasks.linkage.blocking.groups import key_column
from shoal.tasks.linkage.blocking.rules import Key, Nearest
from shoal.tasks.linkage.comparisons.encode import tfidf_of
from shoal.tasks.linkage.encoding.tables import Size, Tables
from shoal.tasks.linkage.encoding.tfidf import as_vectors
from shoal.tasks.linkage.kernels.vectors import Vectors, overlaps, shortlist

_QUERIES_IN_A_UNIT = 1024
# A query reads this many postings for each neighbour, so that the search is linear in the rows.
_POSTINGS, _FEWEST_POSTINGS = 200, 2000
# The postings give a shortlist this many times too long, which is then scored in full.
_SHORTLIST = 3


class _Search(NamedTuple):
    """One direction of one rule. `ours` and `theirs` give each row's vector, or -1."""

    vectors: Vectors
    postings: Vectors
    ours: np.ndarray
    theirs: np.ndarray
    k: int
    #: Where our rows go in a pair: "left", "right", or in one table "either".
    side: str


def search(rules: Sequence[Nearest], tables: Tables, first_new: int) -> pipeline.Job:
    """Return a job of arrays of the rules' pairs, each as `left row << 32 | right row`."""
    searches = tuple(each for rule in rules for each in searches_of(rule, tables))
    units, shared = search_units(len(rules), tables.size, first_new), {"searches": searches}
    return pipeline.map(find, units, shared=shared, name="linkage_search", releases_gil=True)


def searches_of(rule: Nearest, tables: Tables) -> list[_Search]:
    """Index a rule's key, for a search from each table."""
    key, column = rule.key, key_column(rule.key, tables)
    is_whole = key == Key(key.column, right=key.right, clean=key.clean)
    matrix = tfidf_of(column, tables, (key.column, key.right, key.clean) if is_whole else key)
    vectors, searches = as_vectors(matrix), []
    directions = {"left": column[:2], "right": column[1::-1]}
    for side, (ours, theirs) in ({"either": column[:2]} if tables.single else directions).items():
        rows = np.flatnonzero(theirs >= 0)
        postings = matrix[theirs[rows]].T.tocsr()
        index = as_vectors(postings)._replace(width=max(len(theirs), 1))
        index = index._replace(terms=rows.astype(np.uint32)[postings.indices])
        searches.append(_Search(vectors, index, ours, theirs, rule.k, side))
    return searches


def search_units(rules: int, size: Size, first_new: int = 0) -> list[tuple[int, int]]:
    """Return the number of a search, and the first of a run of its rows, for each unit."""
    return [
        (number, start)
        for number, rows in enumerate(size.rows * rules)
        for start in range(first_new, max(rows, first_new + 1), _QUERIES_IN_A_UNIT)
    ]


def find(unit: tuple[int, int], *, searches: tuple[_Search, ...]) -> np.ndarray:
    """Return the pairs of a run of rows with their neighbours."""
    number, start = unit
    vectors, postings, ours, theirs, k, side = searches[number]
    rows = start + np.flatnonzero(ours[start : start + _QUERIES_IN_A_UNIT] >= 0)
    budget = max(_POSTINGS * k, _FEWEST_POSTINGS)
    found = shortlist(vectors, postings, ours[rows], _SHORTLIST * k + 1, budget)
    usable = (found >= 0) & ((found != rows[:, None]) | (side != "either"))
    scores = np.zeros(found.shape)
    queries = np.repeat(ours[rows], usable.sum(axis=1))
    scores[usable] = overlaps(vectors, queries, theirs[found[usable]], False)
    best = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    kept = np.take_along_axis(usable, best, axis=1)
    first = np.repeat(rows, kept.sum(axis=1))
    second = np.take_along_axis(found, best, axis=1)[kept].astype(np.int64)
    if side == "either":
        return np.maximum(first, second) << 32 | np.minimum(first, second)
    return first << 32 | second if side == "left" else second << 32 | first
