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
from shoal.tasks.decoding.lm.kenlm.kernels import Hashed
from shoal.tasks.decoding.lm.kernels import ABSENT, ROOT, WORD_END, Tables, spell
from shoal.tasks.decoding.lm.states import begin_sentence, score_next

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
# In UTF-8, the top two bits of a byte that starts no character, and the bytes that are one alone.
_CONTINUATION, _ASCII = 0b10, 128
#: Keeps a mass times a factor inside float64, whatever the weights.
MOST_GAIN = 400.0


class Tokens(NamedTuple):
    """How labels become the tokens of a model of pieces or of characters."""

    #: Each label's id in a model of pieces. It is empty for a model of characters,
    pieces: np.ndarray
    #: which has this id between words, or ABSENT if it marks no words.
    boundary: int = ABSENT
    #: Whether its sentences also have the boundary before their first word, and after their last.
    opens: bool = False
    closes: bool = False


class Scorer(NamedTuple):
    """The labels, the language model with its weights, and the user's words.

    Each part that is None is compiled away, so a search pays only for the kind of model it has.
    """

    labels: np.ndarray
    text: np.ndarray
    has_word_model: bool
    model: Tables
    hashed: Hashed | None
    tokens: Tokens | None
    alpha: float
    beta: float
    guide: Guide
    #: Empty. Its type is NODE, with any fields that the model adds.
    no_nodes: np.ndarray


@kernel(allocates=False)
def mix(state: Any, value: Any) -> Any:
    """Return a 64-bit hash extended by one more value."""
    state = (state + value + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return state ^ (state >> np.uint64(32))


@kernel(allocates=False)
def plant(root: Any, scorer: Any) -> None:
    """Make a node the empty prefix. Its label is one past the last, so that none repeats it."""
    root.parent = root.child = root.sibling = root.slot = root.frame = root.letters = 0
    root.label, root.spelling = len(scorer.labels), ROOT
    begin_sentence(scorer.model, scorer.hashed, root, np.bool_(True))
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
        log10p = score_next(model, scorer.hashed, node, word)
        node.lm_score += scorer.alpha * _LN_10 * (log10p + offset) + scorer.beta
    if guide.start != ROOT:
        node.match = follow(guide.edges, guide.matches, np.int64(node.match), np.int64(SPACE))
        node.hotword_score += guide.matches[node.match].reward
    node.text_hash = mix(node.text_hash, node.word_hash)
    node.spelling, node.named, node.letters, node.word_hash = ROOT, guide.root, 0, 0
    return is_named or not guide.closed


@kernel(inline=True, allocates=False)
def scores_every_label(tokens: Any) -> bool:
    """Tell a model of pieces, for which even a separator that ends no word is a token."""
    if tokens is None:
        return False
    return len(tokens.pieces) > 0


@kernel(inline=True, allocates=False)
def _add_token(node: Any, scorer: Any, token: int) -> None:
    log10p = score_next(scorer.model, scorer.hashed, node, token)
    node.lm_score += scorer.alpha * _LN_10 * log10p + scorer.beta


@kernel(inline=True, allocates=False)
def _score_tokens(node: Any, starts_word: bool, scorer: Any, tokens: Any) -> None:
    """Score a node's label by a model of pieces or characters, if there is one."""
    if tokens is None:
        return
    model, label, text = scorer.model, scorer.labels[node.label], scorer.text
    if len(tokens.pieces):
        _add_token(node, scorer, tokens.pieces[node.label])
    else:
        # The boundary waits for the next word, so that a trailing separator changes no score.
        if starts_word and tokens.boundary != ABSENT and (node.text_hash != 0 or tokens.opens):
            _add_token(node, scorer, tokens.boundary)
        # A label may be only some of a character's bytes, and then `spelling` waits for the rest.
        for place in range(np.int64(label.middle), np.int64(label.stop)):
            continues = text[place] >> 6 == _CONTINUATION
            if continues and node.spelling == ROOT:
                continue
            if not continues and node.spelling != ROOT:
                node.spelling = ROOT
                _add_token(node, scorer, model.unknown)
            token = spell(model.lexicon, np.int64(node.spelling), text, place, place + 1)
            is_known = token != ABSENT and (model.outlooks[token] & WORD_END) != 0
            node.spelling = token
            if is_known or token == ABSENT or text[place] < _ASCII:
                node.spelling = ROOT
                _add_token(node, scorer, token if is_known else model.unknown)
    # Hypotheses merge by `word_hash`, and a Chinese text is all one word. So it keeps only what
    # can still change a score, and the letters go straight to the hash of the text.
    for position in range(label.start, label.middle):
        node.text_hash = mix(node.text_hash, np.uint64(text[position]))
    named = np.uint64(np.uint32(node.named if scorer.guide.closed else ROOT))
    node.word_hash = (np.uint64(node.spelling) << np.uint64(32)) + named


@kernel(inline=True, allocates=False)
def _close_tokens(node: Any, scorer: Any, tokens: Any) -> None:
    if tokens is not None and tokens.closes and node.text_hash != 0:
        _add_token(node, scorer, tokens.boundary)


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
    if scorer.has_word_model:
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
            node.hotword_score += guide.matches[node.match].reward
    _score_tokens(node, label.letters > 0 and node.letters == label.letters, scorer, scorer.tokens)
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
    _close_tokens(node, scorer, scorer.tokens)
    if model.end != ABSENT:
        node.lm_score += scorer.alpha * _LN_10 * score_next(model, scorer.hashed, node, model.end)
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
