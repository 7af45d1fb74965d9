"""The tree of label prefixes that a search has reached, and what words add to their scores.

A node's parent always comes before it, and node 0 is the empty prefix. What is known of a prefix is
a field of its node, so any hypothesis in the beam can be traced back, not only the best. Indices
are unsigned, which spares the test for a negative one.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks.decoding._ctc.kernels.hotwords import SPACE, Guide, follow
from shoal.tasks.decoding.lm.kernels import ABSENT, ROOT, WORD_END, Tables, score_word, spell

NODE = np.dtype(
    [
        ("parent", "u4"),
        ("label", "u4"),
        ("child", "u4"),  # The first one, or 0. The rest follow by `sibling`.
        ("sibling", "u4"),
        ("slot", "u4"),  # Its place in the beam, if that place points back to it.
        ("frame", "u4"),  # When it was made. No path that the search kept reaches it sooner.
        ("letters", "u4"),  # The unfinished word's length.
        ("context", "i4"),  # The model's history.
        ("spelling", "i4"),  # The unfinished word's node among the model's words,
        ("named", "i4"),  # and among the user's.
        ("match", "u4"),  # The state of the hotwords' automaton.
        ("outlook", "u4"),  # In the lexicon, or else in the model. All ones if it says nothing.
        ("factor", "f8"),  # What a mass is multiplied by on the way in from the parent.
        ("word_hash", "u8"),  # Of the unfinished word.
        ("text_hash", "u8"),  # Of the finished ones.
        ("lm_score", "f8"),  # Of the finished words.
        ("hotword_score", "f8"),  # Of the finished hotwords.
    ],
    align=True,
)

#: A column of the emissions. It may end a word, and then adds `letters`. One that does neither is
#: a blank. Its bytes in the scorer's text are as shown from `start` to `middle`, and as the model
#: writes them from there to `stop`.
LABEL = np.dtype(
    [
        ("breaks", "?"),
        ("letters", "u4"),
        ("start", "u4"),
        ("middle", "u4"),
        ("stop", "u4"),
        ("least_chance", "f4"),  # It is tried only in frames where its probability is higher.
        ("most_factor", "f8"),  # No node with this label has a higher factor,
        ("most_stray_factor", "f8"),  # nor than this, if its parent's outlook lacks
        ("bit", "u4"),  # this bit.
    ],
    align=True,
)

# These two are pyctcdecode's, so that weights tuned there carry over.
UNKNOWN_OFFSET = -10.0
_TYPICAL_LETTERS = 6
_OPEN_OUTLOOK = 2**32 - 1
_LN_10 = math.log(10)
#: Keeps a mass times a factor inside float64, whatever the weights.
MOST_GAIN = 400.0


class Scorer(NamedTuple):
    """The labels, the word model with its weights, and the user's words."""

    labels: np.ndarray
    text: np.ndarray
    has_model: bool
    model: Tables
    alpha: float
    beta: float
    guide: Guide


@kernel(allocates=False)
def mix(state: Any, value: Any) -> Any:
    """Return a 64-bit hash extended by one more value."""
    state = (state + value + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return state ^ (state >> np.uint64(32))


@kernel(allocates=False)
def plant(root: Any, scorer: Any) -> None:
    """Make a node the empty prefix. Its label is one past the last, so that none repeats it."""
    root.parent = root.child = root.sibling = root.slot = root.frame = root.letters = 0
    root.label, root.context, root.spelling = len(scorer.labels), scorer.model.start, ROOT
    root.named, root.match, root.factor = scorer.guide.root, scorer.guide.start, 1.0
    root.word_hash, root.text_hash, root.outlook = 0, 0, _OPEN_OUTLOOK
    root.lm_score = root.hotword_score = 0.0


@kernel(allocates=False)
def _provisional_score(node: Any, matches: Any) -> float:
    """Return the part of a prefix's log score that holds only until its word or hotword ends."""
    advance = matches[node.match].advance
    if node.spelling != ABSENT or node.named != ABSENT:
        return advance
    return advance + UNKNOWN_OFFSET * max(1.0, node.letters * (1 / _TYPICAL_LETTERS))


@kernel(inline=True, allocates=False)
def _end_word(node: Any, scorer: Any) -> bool:
    """Finish a node's word in place, and return whether the lexicon allows it."""
    model, guide = scorer.model, scorer.guide
    is_named = node.named != ABSENT and (guide.outlooks[node.named] & WORD_END) != 0
    # At the root, there is no model, or the word is all punctuation that the model does not see.
    if node.spelling != ROOT:
        word, offset = np.int64(node.spelling), 0.0
        if word == ABSENT or not model.outlooks[word] & WORD_END:
            word, offset = model.unknown, 0.0 if is_named else UNKNOWN_OFFSET
        log10p, node.context = score_word(
            model.ngrams, model.contexts, np.int64(node.context), word
        )
        node.lm_score += scorer.alpha * _LN_10 * (log10p + offset) + scorer.beta
    if guide.start != ROOT:
        node.match = follow(guide.edges, guide.matches, np.int64(node.match), np.int64(SPACE))
        node.hotword_score += guide.matches[node.match].reward
    node.text_hash = mix(node.text_hash, node.word_hash)
    node.spelling, node.named, node.letters, node.word_hash = ROOT, guide.root, 0, 0
    return is_named or not guide.closed


@kernel(inline=True, allocates=False)
def extend(nodes: Any, parent: int, column: int, child: int, scorer: Any) -> float:
    """Make `child` the prefix `parent` with one more label, without linking it.

    Returns what that adds to the log score, which is -inf if the lexicon forbids it.
    """
    nodes[child] = nodes[parent]
    old, node, label, guide = nodes[parent], nodes[child], scorer.labels[column], scorer.guide
    allowed = _end_word(node, scorer) if label.breaks and old.letters else True
    node.label, node.letters = column, node.letters + label.letters
    for position in range(label.start, label.middle):
        node.word_hash = mix(node.word_hash, np.uint64(scorer.text[position]))
    start, stop = np.int64(label.middle), np.int64(label.stop)
    if scorer.has_model:
        lexicon = scorer.model.lexicon
        node.spelling = spell(lexicon, np.int64(node.spelling), scorer.text, start, stop)
        inside = node.spelling > ROOT
        node.outlook = scorer.model.outlooks[node.spelling] if inside else _OPEN_OUTLOOK
    if guide.root != ABSENT:
        node.named = spell(guide.words, np.int64(node.named), scorer.text, start, stop)
    if guide.closed:
        allowed &= node.named != ABSENT
        node.outlook = guide.outlooks[node.named] if node.named > ROOT else _OPEN_OUTLOOK
    if guide.start != ROOT:
        for place in range(start, stop):
            byte = np.int64(scorer.text[place])
            node.match = follow(guide.edges, guide.matches, np.int64(node.match), byte)
    gain = (node.lm_score - old.lm_score) + (node.hotword_score - old.hotword_score)
    gain += _provisional_score(node, guide.matches) - _provisional_score(old, guide.matches)
    return gain if allowed else -np.inf


@kernel(allocates=False)
def end_sentence(node: Any, scorer: Any, drop_word: bool) -> float:
    """End the text at a node, in place, and return what that adds to the log score.

    An unfinished word is finished, or else, with `drop_word`, left out of the scores.
    """
    model = scorer.model
    before = node.lm_score + node.hotword_score + _provisional_score(node, scorer.guide.matches)
    if node.letters and not drop_word and not _end_word(node, scorer):
        return -np.inf
    if scorer.has_model and model.end != ABSENT:
        log10p, _ = score_word(model.ngrams, model.contexts, np.int64(node.context), model.end)
        node.lm_score += scorer.alpha * _LN_10 * log10p
    return node.lm_score + node.hotword_score - before


@kernel(allocates=False)
def compact(nodes: Any, used: int, beam: Any, size: int) -> int:
    """Drop the nodes that lead to no hypothesis, and return how many are left."""
    # `slot` first marks the nodes to keep. `sibling` then says where each one is going.
    for index in range(used):
        nodes[index].slot = 0
    for slot in range(size):
        nodes[beam[slot].node].slot = 1
    for index in range(used - 1, 0, -1):
        nodes[nodes[index].parent].slot |= nodes[index].slot
    nodes[0].sibling, nodes[0].child, kept = 0, 0, 1
    for index in range(1, used):
        node = nodes[index]
        if node.slot:
            node.sibling, node.parent = kept, nodes[node.parent].sibling
            kept += 1
    for slot in range(size):
        beam[slot].node = nodes[beam[slot].node].sibling
    for index in range(1, used):
        if nodes[index].slot:
            place = nodes[index].sibling
            nodes[place] = nodes[index]
            node, parent = nodes[place], nodes[nodes[place].parent]
            node.child, node.sibling, parent.child = 0, parent.child, place
    for slot in range(size):
        nodes[beam[slot].node].slot = slot
    return kept
