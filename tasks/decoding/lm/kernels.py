"""A back-off n-gram model as flat arrays, and its look-ups.

The *lexicon* is a trie over the words' UTF-8 bytes, and a word's id is its node there. A *context*
is the id of an n-gram below the top order. Both number their empty sequence `ROOT`.
"""

from typing import Any, NamedTuple

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks._jit.intrinsics import prefetch

ROOT, ABSENT = 0, -1
#: A node's *outlook* has the bit `byte % BYTE_BITS` of each byte that can follow it, and WORD_END
#: if it is a word. Most extensions that lead nowhere can be told by it, without a probe.
BYTE_BITS = 31
WORD_END = 1 << BYTE_BITS

#: A slot of an open-addressing table: (node, byte) to node, or (context, word) to context.
EDGE = np.dtype([("source", "i4"), ("symbol", "i4"), ("target", "i4"), ("log10p", "f4")], True)
#: `shorter` is the context's longest proper suffix that the model holds.
CONTEXT = np.dtype([("backoff", "f4"), ("shorter", "i4")], True)

# What KenLM gives an unknown word in a model that has no <unk>.
_NO_SUCH_WORD = -100.0
#: ARPA's own stand-in for the logarithm of zero.
LOG_OF_ZERO = -99.0


class Tables(NamedTuple):
    """Everything that a kernel needs of a model."""

    lexicon: np.ndarray
    outlooks: np.ndarray
    ngrams: np.ndarray
    contexts: np.ndarray
    #: The context after <s>.
    start: int
    #: The ids of </s> and <unk>, or ABSENT.
    end: int
    unknown: int


def edge_table(entries: int) -> np.ndarray:
    """Return an empty table. A third of it stays free, which keeps probes short and finite."""
    return np.full(4 * (entries * 3 // 2 + 1), ABSENT, np.int32).view(EDGE)


@kernel(allocates=False)
def home(table: Any, source: int, symbol: int) -> Any:
    """Return the slot at which the search for an edge starts."""
    key = (np.uint64(source) << np.uint64(32)) + np.uint64(symbol)
    key *= np.uint64(0x9E3779B97F4A7C15)
    key = (key ^ (key >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return ((key >> np.uint64(32)) * np.uint64(len(table))) >> np.uint64(32)


@kernel(allocates=False)
def fetch_edge(table: Any, source: int, symbol: int) -> None:
    """Start loading the slots that a probe will read, so that several waits for memory overlap."""
    slot = np.int64(home(table, source, symbol))
    prefetch(table, slot)
    prefetch(table, slot + 3)


@kernel(allocates=False)
def probe(table: Any, source: int, symbol: int) -> int:
    """Return the slot of an edge, or the free one where it belongs, whose target is ABSENT."""
    slot, size = home(table, source, symbol), np.uint64(len(table))
    while table[slot].target != ABSENT:
        if table[slot].source == source and table[slot].symbol == symbol:
            break
        slot = slot + np.uint64(1) if slot + np.uint64(1) < size else np.uint64(0)
    return slot


@kernel(allocates=False)
def spell(lexicon: Any, node: int, text: np.ndarray, start: int, stop: int) -> int:
    """Follow `text[start:stop]` from a node of the lexicon. ABSENT means no word starts so."""
    while start < stop and node != ABSENT:
        node = lexicon[probe(lexicon, node, np.int64(text[start]))].target
        start += 1
    return node


@kernel(allocates=False)
def score_word(ngrams: Any, contexts: Any, context: int, word: int) -> tuple[float, int]:
    """Return log10 P(word | context), and the context that follows."""
    log10p = 0.0
    while True:
        edge = ngrams[probe(ngrams, context, word)]
        if edge.target != ABSENT:
            return log10p + edge.log10p, edge.target
        if context == ROOT:
            return log10p + _NO_SUCH_WORD, context
        log10p += contexts[context].backoff
        context = contexts[context].shorter


@kernel(allocates=False)
def _stays_within(table: Any, targets: int, scored: bool) -> bool:
    sound, has_room = True, False
    for slot in range(len(table)):
        edge = table[slot]
        free = edge.target == ABSENT
        finite = (not scored) | (abs(edge.log10p) < np.inf)
        sound &= free | ((edge.target >= 0) & (edge.target < targets) & finite)
        has_room |= free
    return sound and has_room and len(table) < 2**32


@kernel(allocates=False)
def are_sound(model: Any) -> bool:
    """Tell whether every look-up in tables from a file stays inside them, ends, and is finite."""
    contexts = model.contexts
    sound = 0 <= model.start < len(contexts)
    for index in range(1, len(contexts)):
        context = contexts[index]
        sound &= (
            (context.shorter >= 0) & (context.shorter < index) & (abs(context.backoff) < np.inf)
        )
    sound &= _stays_within(model.lexicon, len(model.outlooks), np.bool_(False))
    return sound and _stays_within(model.ngrams, len(contexts), np.bool_(True))
