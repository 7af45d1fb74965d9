"""Parse the body of an ARPA file. The text is untrusted: every read and write is bounded."""

from typing import Any

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks._jit.intrinsics import prefetch
from shoal.tasks.decoding.lm.kernels import (
    ABSENT,
    BYTE_BITS,
    LOG_OF_ZERO,
    ROOT,
    WORD_END,
    fetch_edge,
    probe,
    spell,
)

FINE, BAD_NUMBER, POSITIVE, WRONG_FIELDS, UNKNOWN_WORD, NO_CONTEXT, REPEATED, TOO_MANY = range(8)

_NEWLINE, _SPACE, _PLUS, _MINUS, _POINT, _ZERO, _NINE = b"\n +-.09"
_E, _I, _N, _F = b"einf"
_LOWER_CASE = 0x20

#: Lines are parsed this many at a time, and then looked up together, so that the waits for memory
#: overlap. That is most of the time that loading takes.
BLOCK = 64
#: A line that has been parsed. `start` is its place in the text.
LINE = np.dtype([("start", "i8"), ("context", "i8"), ("log10p", "f8"), ("backoff", "f8")], True)


@kernel(allocates=False)
def fill_lexicon(vocabulary: np.ndarray, lexicon: Any, outlooks: np.ndarray) -> int:
    """Add words, each ended by a line feed, to an empty trie, and return its number of nodes."""
    node, nodes = np.int64(ROOT), 1
    for byte in vocabulary:
        if byte == _NEWLINE:
            outlooks[node] |= WORD_END
            node = np.int64(ROOT)
            continue
        outlooks[node] |= 1 << (byte % BYTE_BITS)
        edge = lexicon[probe(lexicon, np.int64(node), np.int64(byte))]
        if edge.target == ABSENT:
            edge.source, edge.symbol, edge.target = node, byte, nodes
            nodes += 1
        node = edge.target
    return nodes


@kernel(allocates=False)
def find_words(vocabulary: np.ndarray, lexicon: Any, ids: np.ndarray) -> None:
    """Write the id of each word that `fill_lexicon` added."""
    start: Any = np.int64(0)
    count = 0
    for stop in range(len(vocabulary)):
        if vocabulary[stop] == _NEWLINE:
            ids[count] = spell(lexicon, np.int64(ROOT), vocabulary, start, stop)
            start, count = stop + 1, count + 1


@kernel(allocates=False)
def _field(text: np.ndarray, position: int) -> tuple[int, int]:
    """Return the bounds of the line's next field, which are equal if it has no more."""
    while position < len(text) and _NEWLINE != text[np.uint64(position)] <= _SPACE:
        position += 1
    stop = position
    while stop < len(text) and text[np.uint64(stop)] > _SPACE:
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
        return LOG_OF_ZERO if infinite else np.nan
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
def _fingerprint(text: np.ndarray, start: int, stop: int) -> tuple[int, int]:
    """Return a word's 64-bit hash, in halves. As in KenLM, it stands for the word while parsing."""
    state = np.uint64(stop - start)
    for position in range(start, stop):
        state = (state ^ np.uint64(text[np.uint64(position)])) * np.uint64(0x9E3779B97F4A7C15)
        state ^= state >> np.uint64(29)
    return np.int64(state) >> 32, np.int64(np.int32(state))  # type: ignore[return-value]


@kernel(allocates=False)
def index_words(vocabulary: np.ndarray, lexicon: Any, index: Any) -> None:
    """Fill an empty table from each word's fingerprint to its id: one probe, not one a letter."""
    start: Any = np.int64(0)
    for stop in range(len(vocabulary)):
        if vocabulary[stop] == _NEWLINE:
            high, low = _fingerprint(vocabulary, start, stop)
            edge = index[probe(index, high, low)]
            edge.source, edge.symbol = high, low
            edge.target, start = spell(lexicon, np.int64(ROOT), vocabulary, start, stop), stop + 1


@kernel(allocates=False)
def _parse_block(
    text: np.ndarray, position: int, index: Any, lines: Any, words: np.ndarray
) -> tuple[int, int, int]:
    """Fill `lines`, and `words` with fingerprints. Return (a problem, where, the lines filled)."""
    count = 0
    while position < len(text) and count < len(lines):
        start, position = _field(text, position)
        if start == position:
            position += 1
            continue
        line = lines[count]
        line.start, line.context, line.log10p = start, ROOT, _number(text, start, position)
        if not line.log10p <= 0:
            return POSITIVE if line.log10p > 0 else BAD_NUMBER, start, count
        for place in range(words.shape[1]):
            start, position = _field(text, position)
            if start == position:
                return WRONG_FIELDS, start, count
            words[count, place, 0], words[count, place, 1] = _fingerprint(text, start, position)
            fetch_edge(index, words[count, place, 0], words[count, place, 1])
        start, position = _field(text, position)
        line.backoff = _number(text, start, position) if start < position else 0.0
        start, position = _field(text, position)
        if start < position or np.isnan(line.backoff):
            return WRONG_FIELDS, start, count
        count += 1
    return FINE, position, count


@kernel(allocates=False)
def read_section(
    text: np.ndarray,
    room: int,
    first_context: int,
    index: Any,
    ngrams: Any,
    contexts: Any,
    lines: Any,
    words: np.ndarray,
) -> tuple[int, int, int]:
    """Add at most `room` n-grams of one order, after all shorter ones.

    They become the contexts from `first_context` on, unless that is ABSENT, as for the top order.
    `lines` and `words`, of shape (BLOCK, order, 2), are working space.
    Returns (FINE or what is wrong, where in the text, the n-grams added).
    """
    position, added, order = np.int64(0), 0, words.shape[1]
    while position < len(text):
        problem, position, count = _parse_block(text, position, index, lines, words)
        if problem != FINE:
            return problem, position, added
        for place in range(order):
            for row in range(count):
                line = lines[row]
                word = np.int64(
                    index[probe(index, words[row, place, 0], words[row, place, 1])].target
                )
                if place:
                    earlier = words[row, place - 1, 0]
                    line.context = ngrams[probe(ngrams, line.context, earlier)].target
                if word == ABSENT or line.context == ABSENT:
                    return UNKNOWN_WORD if word == ABSENT else NO_CONTEXT, line.start, added
                words[row, place, 0] = word
                fetch_edge(ngrams, line.context, word)
                prefetch(contexts, line.context)
        for row in range(count):
            shorter = np.int64(contexts[lines[row].context].shorter)
            fetch_edge(ngrams, shorter, words[row, order - 1, 0])

        for row in range(count):
            line, word = lines[row], words[row, order - 1, 0]
            edge = ngrams[probe(ngrams, line.context, word)]
            if edge.target != ABSENT or added == room:
                return REPEATED if edge.target != ABSENT else TOO_MANY, line.start, added
            # Pruned models lack some suffixes. The word alone is always there.
            suffix, shorter = np.int64(ROOT if order == 1 else ABSENT), line.context
            while suffix == ABSENT and shorter != ROOT:
                shorter = contexts[shorter].shorter
                suffix = ngrams[probe(ngrams, shorter, word)].target
            if suffix == ABSENT:
                return UNKNOWN_WORD, line.start, added
            edge.source, edge.symbol, edge.log10p = line.context, word, line.log10p
            edge.target = suffix if first_context == ABSENT else first_context + added
            if first_context != ABSENT:
                contexts[edge.target].backoff, contexts[edge.target].shorter = line.backoff, suffix
            added += 1
    return FINE, position, added  # type: ignore[return-value]
