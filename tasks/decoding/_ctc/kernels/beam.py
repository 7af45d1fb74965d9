"""The frames' loop of CTC prefix beam search (Hannun et al., 2014, arXiv:1408.2873).

Masses are plain probabilities, rescaled each frame so that the best is one, so the search adds and
multiplies where the usual one calls logaddexp. `kernels.search` owns all memory.
"""

import math
from typing import Any

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks.decoding._ctc.kernels.frames import likeliest, weigh
from shoal.tasks.decoding._ctc.kernels.prefixes import MOST_GAIN, extend, scores_every_label
from shoal.tasks.decoding._ctc.kernels.pruning import merge_histories, prune
from shoal.tasks.decoding.lm.kernels import ROOT, WORD_END, fetch_edge

#: How far a search has come. `wanted` is the room that the next frame needs in nodes and beam.
PROGRESS = np.dtype(
    [
        ("frame", "i8"),
        ("nodes", "i8"),
        ("size", "i8"),
        ("wanted", "i8"),
        ("unmerged", "i8"),
        ("log_scale", "f8"),
    ],
    align=True,
)
DONE, NEEDS_ROOM, BAD_FRAME = range(3)

# Hypotheses that differ only long ago would fill the beam, and most of them can never win.
# Looking for them in every frame that has a label costs more than it saves.
_MERGE_INTERVAL = 4
# With a lexicon nothing is impossible, or a word that it lacks could end every hypothesis.
_LEAST_LEXICON_CHANCE = 1e-30
# A frame's highest chance is one, give or take rounding.
_NEARLY_ONE = 0.9999


@kernel(allocates=False)
def _shortlist(
    chances: np.ndarray, total: float, labels: Any, lowest: float, columns: np.ndarray
) -> tuple[int, float]:
    """List the labels worth trying, the likeliest first. Return their count and the blanks' sum."""
    count, blank, lowest = 0, 0.0, lowest * total
    for column in range(len(chances)):
        columns[np.uint64(count)] = column
        count += chances[column] > lowest
    top = likeliest(chances) if count != 1 else columns[0]
    if not count:
        columns[0], count = top, 1
    passed, count = count, 0
    for index in range(passed):
        column = columns[index]
        label = labels[column]
        if column != top and chances[column] <= label.least_chance * total:
            continue
        if label.breaks or label.letters:
            columns[count] = column
            if column == top:  # Trying it first raises the floor early.
                columns[0], columns[count] = column, columns[0]
            count += 1
        else:
            blank += chances[column]
    return count, blank


@kernel(allocates=False)
def _stay(nodes: Any, beam: Any, size: int, blank: float, tried: np.ndarray) -> float:
    """Give the prefixes that are in the beam their next masses, and return the highest.

    Each draws from its parent here, so that the making of new ones may skip all that is weak.
    """
    best = 0.0
    for slot in range(size):
        old = beam[slot]
        chance, voiced = tried[old.label], old.voiced
        if chance:
            node = nodes[old.node]
            place = nodes[node.parent].slot
            if place < size and beam[place].node == node.parent:
                parent = beam[place]
                voiced += node.factor * (parent.blank + parent.voiced * (parent.label != old.label))
        old.next_blank, old.next_voiced = (old.blank + old.voiced) * blank, voiced * chance
        best = max(best, old.next_blank + old.next_voiced)
    return best


@kernel(allocates=False)
def _fetch_words(nodes: Any, beam: Any, size: int, ngrams: Any, contexts: Any) -> None:
    """Start loading the n-grams that will score the known words which are about to end."""
    for slot in range(size):
        node = nodes[beam[slot].node]
        if node.spelling > ROOT and node.outlook & WORD_END:
            context, word = np.int64(node.context), np.int64(node.spelling)
            fetch_edge(ngrams, context, word)
            while context != ROOT:
                context = np.int64(contexts[context].shorter)
                fetch_edge(ngrams, context, word)


@kernel(allocates=False)
def _helps_hotword(parent: Any, node: Any, matches: Any) -> bool:
    before = parent.hotword_score + matches[parent.match].advance
    return node.hotword_score + matches[node.match].advance > before


@kernel(allocates=False)
def advance(
    frames: np.ndarray,
    linear: bool,
    scorer: Any,
    pruning: Any,
    state: Any,
    nodes: Any,
    beam: Any,
    masses: np.ndarray,
    table: np.ndarray,
    chances: np.ndarray,
    tried: np.ndarray,
    columns: np.ndarray,
) -> int:
    """Search on to the last frame, or stop before one that is bad or needs more room.

    `masses` and `table` are working space, of once and twice the beam's length. `chances` and
    `columns` have a place for each label, and `tried` a zero for each and one more.
    """
    labels, matches, settled = scorer.labels, scorer.guide.matches, False
    for frame in range(state.frame, len(frames)):
        state.frame, size, used = frame, state.size, state.nodes
        total = weigh(frames, frame, linear, chances)
        if not total < np.inf:
            return BAD_FRAME
        if not total:
            continue
        if scorer.guide.closed:
            for column in range(len(chances)):
                chances[column] = max(chances[column], _LEAST_LEXICON_CHANCE)
        count, blank = _shortlist(chances, total, labels, pruning.lowest_chance, columns)
        if count == 0:  # Only blanks: the ranking stands.
            for slot in range(0 if settled else size):
                beam[slot].blank, beam[slot].voiced = beam[slot].blank + beam[slot].voiced, 0.0
            state.log_scale += math.log(blank / total)
            settled = True
            continue
        if used + size * count >= len(nodes) or size + size * count > len(beam):
            state.wanted = size * count + 1
            return NEEDS_ROOM

        for index in range(count):
            tried[columns[index]] = chances[columns[index]]
        best, grown, settled = _stay(nodes, beam, size, blank, tried), size, False
        fetched = False
        for index in range(count):
            column = columns[index]
            label, chance, tried[column] = labels[column], tried[column], 0.0
            is_separator = label.letters == 0 and not scores_every_label(scorer.tokens)
            reach, stray_reach = label.most_factor, label.most_stray_factor
            if not is_separator and chance * reach < best * pruning.least_ratio:
                continue
            if label.breaks and scorer.has_word_model and scorer.hashed is None and not fetched:
                _fetch_words(nodes, beam, size, scorer.model.ngrams, scorer.model.contexts)
                fetched = True
            is_top = chance > _NEARLY_ONE
            only_for_hotwords = not is_top and chance <= pruning.least_chance * total
            for slot in range(size):
                old, parent = beam[slot], nodes[beam[slot].node]
                flow = chance * (old.blank + old.voiced * (old.label != column))
                if is_separator and parent.letters == 0:
                    old.next_blank += flow  # With no word to end, it makes no new text.
                    best = max(best, old.next_blank + old.next_voiced)
                    continue
                bound = reach if parent.outlook & label.bit else stray_reach
                if flow * bound <= best * pruning.least_ratio:
                    continue
                child = np.uint64(parent.child)
                while child and nodes[child].label != column:
                    child = np.uint64(nodes[child].sibling)
                if not child:
                    child = np.uint64(used)
                    gain = extend(nodes, old.node, column, child, scorer)
                    if gain == -np.inf:
                        continue
                    gain = max(-MOST_GAIN, min(gain, MOST_GAIN))
                    nodes[child].factor = math.exp(gain) if gain else 1.0
                elif nodes[child].slot < size and beam[nodes[child].slot].node == child:
                    continue
                node = nodes[child]
                if child == np.uint64(used):  # Even if it is too weak now: it is often asked again.
                    node.parent, node.child, node.sibling = old.node, 0, parent.child
                    node.frame, parent.child = frame, child
                    used += 1
                flow *= node.factor
                if flow < best * pruning.least_ratio:
                    continue
                if only_for_hotwords and not _helps_hotword(parent, node, matches):
                    continue
                new = beam[np.uint64(grown)]
                new.node, new.label, new.next_blank, new.next_voiced = child, column, 0.0, flow
                grown, best = grown + 1, max(best, flow)

        size = prune(nodes, beam, grown, best, pruning, masses)
        state.unmerged += 1
        # A search with no threshold stays exact until its beam is full.
        may_merge = size > pruning.n_best and (pruning.least_ratio > 0 or size == pruning.width)
        if may_merge and state.unmerged >= _MERGE_INTERVAL:
            size, state.unmerged = merge_histories(nodes, beam, size, pruning.n_best, table), 0
        state.size, state.nodes = size, used
        state.log_scale += math.log(best / total)
    return DONE
