"""Linkage's groups of kernels, each called on no data with the types of the real work."""

from typing import Any

import numpy as np

from shoal.tasks._jit import frozen, warm_up
from shoal.tasks.linkage.kernels import (
    alignment,
    blocks,
    entities,
    hashing,
    jaro,
    pairs,
    strings,
    vectors,
)


def _given(dtype: Any, dimensions: int = 1) -> np.ndarray:
    return frozen(_own(dtype, dimensions))


def _own(dtype: Any, dimensions: int = 1) -> np.ndarray:
    return np.zeros((0,) * dimensions, dtype)


_STARTS, _VALUES, _NODES = frozen([0], np.int64), _own(np.int32), _own(np.int64)
_TEXTS = strings.Texts(_given(np.uint8), _STARTS, 128, 0)
_VECTORS = vectors.Vectors(_STARTS, _given(np.uint32), _given(float), 1)


@warm_up
def warm_encoding() -> None:
    strings.squeeze(_given(np.uint8), _STARTS, _given(np.uint8))
    blocks.join_key(_own(np.int64), _given(np.int32), 1)
    blocks.blocks_with_pairs(_given(np.int32), 1, 0, True)
    strings.sign(_TEXTS)
    blocks.look_up(_given(np.int64, 2), _given(np.int32), _own(np.int64, 3), 0)


@warm_up
def warm_hashing() -> None:
    hashing.hash_texts(_given(np.uint8), _STARTS)
    hashing.number_keys(_given(np.uint64), _own(np.uint32), _own(np.uint64), _VALUES, _VALUES)
    hashing.all_equal_their_firsts(_given(np.uint8), _STARTS, _VALUES, _VALUES)


@warm_up
def warm_screening() -> None:
    runs, keys, rows = _given(np.int32), _given(np.int32, 2), _given(np.uint32)
    pairs.make_pairs(runs, runs, runs, runs, keys, keys, _given(np.int64))
    pairs.screen(_given(np.int64, 3), _given(np.int64, 3), _given(np.int8), rows, rows)


@warm_up
def warm_jaro() -> None:
    jaro.short_jaro(_TEXTS, _VALUES, _VALUES, True)
    strings.jaro(_TEXTS, _VALUES, _VALUES, True)


@warm_up
def warm_levenshtein() -> None:
    strings.levenshtein(_TEXTS, _VALUES, _VALUES)


@warm_up
def warm_learning() -> None:
    grades = _own(np.uint8, 2)
    pairs.count_patterns(grades, _own(np.int64))
    pairs.expect(grades, _own(float), _own(float, 2), 1.0, 1.0)
    pairs.add_weights(grades, _given(float, 2), 0.0)


@warm_up
def warm_clustering() -> None:
    entities.components(_NODES, _NODES, 0)
    links = entities.adjacency(_NODES, _NODES, 0)
    entities.agglomerate(
        _NODES, _NODES, entities.embeddedness(*links), _NODES, links, _NODES, 0, 0, 0.0, 0.0
    )


@warm_up
def warm_tfidf() -> None:
    vectors.overlaps(_VECTORS, _VALUES, _VALUES, False)
    vectors.shared_terms(_VECTORS, _VALUES, _VALUES)
    vectors.shortlist(_VECTORS, _VECTORS, _VALUES, 1, 1)


@warm_up
def warm_one_to_one() -> None:
    entities.match_greedily(_NODES, _NODES, _NODES, 0)
    entities.assign(np.zeros(1, np.int64), _NODES, _own(float), 0)


@warm_up
def warm_other_scores() -> None:
    pairs.present_values(_given(np.int32), _given(np.int32), _given(np.uint32), _given(np.uint32))
    alignment.damerau_levenshtein(_TEXTS, _VALUES, _VALUES)
    alignment.smith_waterman(_TEXTS, _VALUES, _VALUES)
    alignment.common_substrings(_TEXTS, _VALUES, _VALUES)


#: Those that nearly every run of `link` needs, in its order.
OF_LINK = (
    warm_encoding,
    warm_screening,
    warm_levenshtein,
    warm_jaro,
    warm_learning,
    warm_clustering,
)
