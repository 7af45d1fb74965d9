"""Scoring with either kind of table: our own, or KenLM's hash tables.

A *state* is any record with a `context`, and for KenLM's tables a `history`. Numba drops the branch
that `hashed is None` rules out, so a search of our own tables pays nothing for the other kind.
"""

from functools import cache
from typing import Any

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks.decoding.lm.kenlm.kernels import score_hashed
from shoal.tasks.decoding.lm.kernels import ABSENT, ROOT, WORD_END, score_word, spell

STATE = np.dtype([("context", "i4")], align=True)

# Enough for KenLM's usual builds, whose models then share one compiled search.
_LEAST_HISTORY = 5
_SPACE = ord(" ")


@cache
def with_history(record: np.dtype, order: int) -> np.dtype:
    """Return a record's type, with room for the history of a model of this order."""
    fields = [(name, record[name]) for name in record.names or ()]
    return np.dtype([*fields, ("history", "i4", max(order - 1, _LEAST_HISTORY))], align=True)


@kernel(inline=True, allocates=False)
def score_next(model: Any, hashed: Any, state: Any, word: int) -> float:
    """Return log10 P(word | state), and add the word to the state."""
    if hashed is None:
        context = np.int64(state.context)
        log10p, state.context = score_word(model.ngrams, model.contexts, context, word)
        return log10p
    return score_hashed(hashed, state, word)


@kernel(inline=True, allocates=False)
def begin_sentence(model: Any, hashed: Any, state: Any, bos: bool) -> None:
    """Make a state the one after <s>, or without `bos` the empty one."""
    state.context = model.start if bos else ROOT
    if hashed is not None:
        state.history[0] = ABSENT
        if bos and hashed.start != ABSENT:
            score_hashed(hashed, state, hashed.start)


@kernel(allocates=False)
def score_sentence(
    model: Any, hashed: Any, states: Any, text: np.ndarray, bos: bool, eos: bool
) -> tuple[float, int]:
    """Return the log10 probability of the words between white space, and how many were scored."""
    total, count, state = 0.0, 0, states[0]
    begin_sentence(model, hashed, state, bos)
    start: Any = np.int64(0)
    for stop in range(len(text) + 1):
        if stop < len(text) and text[stop] > _SPACE:
            continue
        if start < stop:
            word = spell(model.lexicon, np.int64(ROOT), text, start, stop)
            word = word if word != ABSENT and model.outlooks[word] & WORD_END else model.unknown
            total, count = total + score_next(model, hashed, state, word), count + 1
        start = stop + 1
    if eos and model.end != ABSENT:
        total, count = total + score_next(model, hashed, state, model.end), count + 1
    return total, count
