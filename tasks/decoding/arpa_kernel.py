"""Parse the body of an ARPA file. The text is untrusted: every read and write is bounded."""

from typing import Any

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks.decoding.ngram_kernel import ABSENT, ROOT, probe, spell

FINE, BAD_NUMBER, POSITIVE, WRONG_FIELDS, UNKNOWN_WORD, NO_CONTEXT, REPEATED, TOO_MANY = range(8)

_NEWLINE, _SPACE, _PLUS, _MINUS, _POINT, _ZERO, _NINE = b"\n +-.09"
_E, _I, _N, _F = b"einf"
_LOWER_CASE = 0x20
# ARPA's own stand-in for the logarithm of zero.
_LOG_OF_ZERO = -99.0


@kernel(allocates=False)
def fill_lexicon(vocabulary: np.ndarray, lexicon: Any, is_word: np.ndarray) -> int:
    """Add words, each ended by a line feed, to an empty trie, and return its number of nodes."""
    node, nodes = np.int64(ROOT), 1
    for byte in vocabulary:
        if byte == _NEWLINE:
            is_word[node] = True
            node = np.int64(ROOT)
            continue
        edge = lexicon[probe(lexicon, node, np.int64(byte))]
        if edge.target == ABSENT:
            edge.source, edge.symbol, edge.target = node, byte, nodes
            nodes += 1
        node = edge.target
    return nodes


@kernel(allocates=False)
def _field(text: np.ndarray, position: int) -> tuple[int, int]:
    """Return the bounds of the line's next field, which are equal if it has no more."""
    while position < len(text) and text[position] <= _SPACE and text[position] != _NEWLINE:
        position += 1
    stop = position
    while stop < len(text) and text[stop] > _SPACE:
        stop += 1
    return position, stop


@kernel(allocates=False)
def _number(text: np.ndarray, start: int, stop: int) -> float:
    """Return the decimal number in a field that is not empty, or NaN."""
    sign = -1.0 if text[start] == _MINUS else 1.0
    if text[start] == _MINUS or text[start] == _PLUS:
        start += 1
    if sign < 0 and stop - start == 3 and text[start] | _LOWER_CASE == _I:
        infinite = text[start + 1] | _LOWER_CASE == _N and text[start + 2] | _LOWER_CASE == _F
        return _LOG_OF_ZERO if infinite else np.nan
    value, divisor, digits, in_fraction = 0.0, 1.0, 0, False
    while start < stop and text[start] | _LOWER_CASE != _E:
        if _ZERO <= text[start] <= _NINE:
            value = 10 * value + (text[start] - _ZERO)
            divisor *= 10 if in_fraction else 1
            digits += 1
        elif text[start] == _POINT and not in_fraction:
            in_fraction = True
        else:
            return np.nan
        start += 1
    value /= divisor
    if start < stop:
        start += 1
        base, exponent = 0.1 if start < stop and text[start] == _MINUS else 10.0, 0.0
        if start < stop and (text[start] == _MINUS or text[start] == _PLUS):
            start += 1
        if start == stop:
            return np.nan
        for position in range(start, stop):
            if not _ZERO <= text[position] <= _NINE:
                return np.nan
            exponent = 10 * exponent + (text[position] - _ZERO)
        value *= base**exponent
    return sign * value if digits and value < 3e38 else np.nan


@kernel(allocates=False)
def read_section(
    text: np.ndarray,
    order: int,
    room: int,
    first_context: int,
    lexicon: Any,
    is_word: np.ndarray,
    ngrams: Any,
    contexts: Any,
) -> tuple[int, int, int]:
    """Add at most `room` n-grams of one order, after all shorter ones.

    They become the contexts from `first_context` on, unless that is ABSENT, as for the top order.
    Returns (FINE or what is wrong, where in the text, the n-grams added).
    """
    position, added = np.int64(0), 0
    while position < len(text):
        start, position = _field(text, position)
        if start == position:
            position += 1
            continue
        log10p = _number(text, start, position)
        if not log10p <= 0:
            return POSITIVE if log10p > 0 else BAD_NUMBER, start, added

        context, word = np.int64(ROOT), np.int64(ABSENT)
        for index in range(order):
            if index:
                context = ngrams[probe(ngrams, context, word)].target
            start, position = _field(text, position)
            if start == position:
                return WRONG_FIELDS, start, added
            word = spell(lexicon, np.int64(ROOT), text, start, position)
            if word == ABSENT or not is_word[word]:
                return UNKNOWN_WORD, start, added
            if context == ABSENT:
                return NO_CONTEXT, start, added

        start, position = _field(text, position)
        backoff = _number(text, start, position) if start < position else 0.0
        start, position = _field(text, position)
        if start < position or np.isnan(backoff):
            return WRONG_FIELDS, start, added
        edge = ngrams[probe(ngrams, context, word)]
        if edge.target != ABSENT:
            return REPEATED, start, added
        if added == room:
            return TOO_MANY, start, added

        # Pruned models lack some suffixes. The word alone is always there.
        suffix, shorter = np.int64(ROOT if order == 1 else ABSENT), context
        while suffix == ABSENT and shorter != ROOT:
            shorter = contexts[shorter].shorter
            suffix = ngrams[probe(ngrams, shorter, word)].target
        if suffix == ABSENT:
            return UNKNOWN_WORD, start, added
        edge.source, edge.symbol, edge.log10p, edge.target = context, word, log10p, suffix
        if first_context != ABSENT:
            edge.target = first_context + added
            contexts[edge.target].backoff, contexts[edge.target].shorter = backoff, suffix
        added += 1
    return FINE, position, added  # type: ignore[return-value]
