"""The tree of label prefixes that a search has reached, and the word model's share of their scores.

A node's parent always comes before it, and node 0 is the empty prefix. What is known of a prefix is
a field of its node, so any hypothesis in the beam can be traced back, not only the best.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks.decoding.ngram_kernel import ABSENT, ROOT, Tables, score_word, spell

NODE = np.dtype(
    [
        ("parent", "i4"),
        ("label", "i4"),
        ("child", "i4"),  # The first one. The rest follow by `sibling`.
        ("sibling", "i4"),
        ("slot", "i4"),  # Its place in the beam, if that place points back to it.
        ("context", "i4"),  # The model's; without one, a hash of the last finished word.
        ("spelling", "i4"),  # The unfinished word's node in the lexicon.
        ("letters", "i4"),  # The unfinished word's length.
        ("factor", "f8"),  # What the model multiplies a mass by on the way in from the parent.
        ("word_hash", "u8"),  # Of the unfinished word.
        ("text_hash", "u8"),  # Of the finished ones.
    ],
    align=True,
)

#: A column of the emissions. It may end a word, and then adds `letters`, which are the bytes
#: from `start` to `stop` of the labels' text. One that does neither is a blank.
LABEL = np.dtype([("breaks", "?"), ("letters", "i4"), ("start", "i4"), ("stop", "i4")], align=True)

# These two are pyctcdecode's, so that weights tuned there carry over.
_UNKNOWN_OFFSET = -10.0
_TYPICAL_LETTERS = 6
_LN_10 = math.log(10)
# Keeps a mass times a factor inside float64, whatever the weights.
_MOST_LOG_FACTOR = 600.0


class Scorer(NamedTuple):
    """The labels, and the word model with its weights."""

    labels: np.ndarray
    text: np.ndarray
    has_model: bool
    model: Tables
    alpha: float
    beta: float


@kernel(allocates=False)
def mix(state: Any, value: Any) -> Any:
    """Return a 64-bit hash extended by one more value."""
    state = (state + value + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return state ^ (state >> np.uint64(32))


@kernel(allocates=False)
def _doubt(node: Any) -> float:
    """Return the penalty that an unfinished word carries while it starts no known word."""
    if node.spelling != ABSENT:
        return 0.0
    return _UNKNOWN_OFFSET * max(1.0, node.letters / _TYPICAL_LETTERS)


@kernel(inline=True, allocates=False)
def _end_word(node: Any, scorer: Any) -> tuple[float, int]:
    """Return what finishing a node's word adds to its log score, and the context after it."""
    model, word, offset = scorer.model, np.int64(node.spelling), 0.0
    if word == ABSENT or not model.is_word[word]:
        word, offset = model.unknown, _UNKNOWN_OFFSET
    log10p, context = score_word(model.ngrams, model.contexts, np.int64(node.context), word)
    return scorer.alpha * _LN_10 * (log10p + offset) + scorer.beta - _doubt(node), context


@kernel(allocates=False)
def extend(parent: Any, column: int, child: Any, scorer: Any) -> None:
    """Fill in what `child` spells and scores as `parent` and one more label, without linking it."""
    label, gain = scorer.labels[column], 0.0
    child.label, child.context, child.text_hash = column, parent.context, parent.text_hash
    child.spelling, child.letters = parent.spelling, parent.letters
    child.word_hash = parent.word_hash
    if label.breaks and parent.letters:
        if scorer.has_model:
            gain, child.context = _end_word(parent, scorer)
        else:
            child.context = parent.word_hash >> np.uint64(33)
        child.text_hash = mix(parent.text_hash, parent.word_hash)
        child.spelling, child.letters, child.word_hash = ROOT, 0, 0
    gain -= _doubt(child)
    child.letters += label.letters
    start, stop = np.int64(label.start), np.int64(label.stop)
    for position in range(start, stop):
        child.word_hash = mix(child.word_hash, np.uint64(scorer.text[position]))
    if scorer.has_model:
        lexicon = scorer.model.lexicon
        child.spelling = spell(lexicon, np.int64(child.spelling), scorer.text, start, stop)
    gain += _doubt(child)
    child.factor = math.exp(max(-_MOST_LOG_FACTOR, min(gain, _MOST_LOG_FACTOR))) if gain else 1.0


@kernel(inline=True, allocates=False)
def end_sentence(node: Any, scorer: Any) -> tuple[float, Any]:
    """Return what ending at a node adds to its log score, and a hash of its whole text."""
    model, gain, context = scorer.model, 0.0, np.int64(node.context)
    if scorer.has_model and node.letters:
        gain, context = _end_word(node, scorer)
    if scorer.has_model and model.end != ABSENT:
        log10p, _ = score_word(model.ngrams, model.contexts, context, model.end)
        gain += scorer.alpha * _LN_10 * log10p
    return gain, mix(node.text_hash, node.word_hash) if node.letters else node.text_hash


@kernel(allocates=False)
def compact(nodes: Any, beam: Any, moved_to: np.ndarray) -> int:
    """Drop the nodes that lead to no hypothesis, and return how many are left.

    `moved_to` is working space: a zero for each node in use.
    """
    for slot in range(len(beam)):
        moved_to[beam[slot].node] = 1
    for index in range(len(moved_to) - 1, 0, -1):
        moved_to[nodes[index].parent] |= moved_to[index]
    moved_to[0], nodes[0].child, kept = 0, ABSENT, 1
    for index in range(1, len(moved_to)):
        if moved_to[index]:
            moved_to[index] = kept
            nodes[kept] = nodes[index]
            node = nodes[kept]
            node.parent, node.child = moved_to[node.parent], ABSENT
            node.sibling, nodes[node.parent].child = nodes[node.parent].child, kept
            kept += 1
    for slot in range(len(beam)):
        beam[slot].node = moved_to[beam[slot].node]
    return kept


@kernel(allocates=False)
def trace(nodes: Any, node: int, path: np.ndarray) -> int:
    """Write a prefix's labels at the end of `path`, and return where they start."""
    start = len(path)
    while node:
        start -= 1
        path[start], node = nodes[node].label, nodes[node].parent
    return start
