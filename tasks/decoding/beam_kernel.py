"""CTC prefix beam search (Hannun et al., 2014, arXiv:1408.2873).

Masses are plain probabilities, rescaled each frame so that the best is one, so the search adds and
multiplies where the usual one calls logaddexp. The caller owns all memory: see `search.py`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks.decoding.frames_kernel import normalize
from shoal.tasks.decoding.ngram_kernel import ABSENT
from shoal.tasks.decoding.prefix_kernel import end_sentence, extend, mix

#: A hypothesis: a prefix, with the mass of its paths that end in a blank and in its last label.
HYPOTHESIS = np.dtype(
    [
        ("node", "i8"),
        ("blank", "f8"),
        ("voiced", "f8"),
        ("next_blank", "f8"),
        ("next_voiced", "f8"),
        ("key", "u8"),
    ],
    align=True,
)

#: How far a search has come. `wanted` is the room that the next frame needs in nodes and beam.
PROGRESS = np.dtype(
    [("frame", "i8"), ("nodes", "i8"), ("size", "i8"), ("wanted", "i8"), ("log_scale", "f8")],
    align=True,
)

# Hypotheses that differ only long ago would fill the beam, and most of them can never win.
# Looking for them in every frame costs more than it saves.
MERGE_INTERVAL = 8


class Pruning(NamedTuple):
    """The beam's width, the least probability of a label, and the least ratio to the best mass."""

    width: int
    least_chance: float
    least_ratio: float


@kernel(allocates=False)
def _first_alike(beam: Any, slot: int, table: np.ndarray, places: int) -> int:
    """Return the first slot with this one's key, recording it in a table cleared to ABSENT."""
    place = np.int64(((beam[slot].key >> np.uint64(32)) * np.uint64(places)) >> np.uint64(32))
    while table[place] != ABSENT and beam[table[place]].key != beam[slot].key:
        place = place + 1 if place + 1 < places else np.int64(0)
    if table[place] == ABSENT:
        table[place] = slot
    return table[place]


@kernel(allocates=False)
def _merge_histories(nodes: Any, beam: Any, size: int, table: np.ndarray) -> None:
    """Empty all but the best of the hypotheses that every continuation would score alike."""
    for place in range(2 * size):
        table[place] = ABSENT
    for slot in range(size):
        other = beam[slot]
        node = nodes[other.node]
        other.key = mix(mix(node.word_hash, np.uint64(node.context)), np.uint64(node.label))
        first = beam[_first_alike(beam, slot, table, 2 * size)]
        if first.node != other.node:
            if other.next_blank + other.next_voiced > first.next_blank + first.next_voiced:
                first.node, first.next_blank = other.node, other.next_blank
                first.next_voiced = other.next_voiced
            other.next_blank = other.next_voiced = 0.0


@kernel(allocates=False)
def _select(values: np.ndarray, count: int, rank: int) -> float:
    """Return what `values[rank]` would be if the first `count` were sorted downwards."""
    low, high = 0, count - 1
    while low < high:
        pivot, left, right = values[rank], low, high
        while left <= right:
            while values[left] > pivot:
                left += 1
            while values[right] < pivot:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left, right = left + 1, right - 1
        if right < rank:
            low = left
        if rank < left:
            high = right
    return values[rank]


@kernel(allocates=False)
def _prune(nodes: Any, beam: Any, size: int, pruning: Any, masses: np.ndarray) -> tuple[int, float]:
    """Make the best of the next masses the beam. Return its size and the mass it was divided by."""
    best = 0.0
    for slot in range(size):
        masses[slot] = beam[slot].next_blank + beam[slot].next_voiced
        best = max(best, masses[slot])
    floor, passed = best * pruning.least_ratio, 0
    for slot in range(size):
        masses[passed] = masses[slot]
        passed += masses[slot] > floor
    ties = 0
    if passed > pruning.width:
        floor = _select(masses, passed, pruning.width - 1)
        for rank in range(pruning.width):
            ties += masses[rank] == floor
    elif not passed:
        floor, ties = best, 1

    kept, scale = 0, 1 / best
    for slot in range(size):
        old = beam[slot]
        mass = old.next_blank + old.next_voiced
        if mass > floor or (mass == floor and ties > 0):
            ties -= mass == floor
            new = beam[kept]
            new.node, new.blank = old.node, old.next_blank * scale
            new.voiced = old.next_voiced * scale
            nodes[new.node].slot = kept
            kept += 1
    return kept, best


@kernel(inline=True, allocates=False)
def _shortlist(
    chances: np.ndarray, top: int, labels: Any, least_chance: float, columns: np.ndarray
) -> tuple[int, float]:
    """List the labels worth trying, zeroing the rest. Return their count and the blanks' chance."""
    count, blank = 0, 0.0
    for column in range(len(chances)):
        if chances[column] <= least_chance and column != top:
            chances[column] = 0.0
        elif labels[column].breaks or labels[column].letters:
            columns[count] = column
            if column == top:  # Trying it first raises the floor early.
                columns[0], columns[count] = column, columns[0]
            count += 1
        else:
            blank += chances[column]
    return count, blank


@kernel(allocates=False)
def advance(
    frames: np.ndarray,
    linear: bool,
    scorer: Any,
    pruning: Any,
    progress: Any,
    nodes: Any,
    beam: Any,
    masses: np.ndarray,
    table: np.ndarray,
    chances: np.ndarray,
    columns: np.ndarray,
) -> bool:
    """Search on to the last frame and return True, or stop before one that needs more room.

    `masses` and `table` are working space, of once and twice the beam's length; `chances` and
    `columns` have the length of a frame.
    """
    state, labels = progress[0], scorer.labels
    for frame in range(state.frame, len(frames)):
        top = normalize(frames, frame, linear, chances)
        count, blank = _shortlist(chances, top, labels, pruning.least_chance, columns)
        size, merging = state.size, frame % MERGE_INTERVAL == MERGE_INTERVAL - 1
        if count == 0 and not merging:  # Only blanks: the ranking stands.
            for slot in range(size):
                beam[slot].blank, beam[slot].voiced = beam[slot].blank + beam[slot].voiced, 0.0
            state.log_scale += math.log(blank)
            continue
        if state.nodes + size * count > len(nodes) or size + size * count > len(beam):
            state.frame, state.wanted = frame, size * count
            return False

        best = 0.0
        for slot in range(size):
            old = beam[slot]
            old.next_blank = (old.blank + old.voiced) * blank
            old.next_voiced = old.voiced * chances[nodes[old.node].label]
            best = max(best, old.next_blank + old.next_voiced)

        grown = size
        for index in range(count):
            column = columns[index]
            label, chance = labels[column], chances[column]
            for slot in range(size):
                old = beam[slot]
                parent = nodes[old.node]
                flow = chance * (old.blank if parent.label == column else old.blank + old.voiced)
                if label.letters == 0 and parent.letters == 0:
                    old.next_blank += flow  # A separator with no word to end is no new text.
                    continue
                child = parent.child
                while child != ABSENT and nodes[child].label != column:
                    child = nodes[child].sibling
                if child != ABSENT:
                    place = nodes[child].slot
                    if place < size and beam[place].node == child:
                        beam[place].next_voiced += flow * nodes[child].factor
                        continue
                else:
                    # Only the end of a word can raise a score.
                    if flow == 0 or (flow < best * pruning.least_ratio and not label.breaks):
                        continue
                    child = state.nodes
                    extend(parent, column, nodes[child], scorer)
                node = nodes[child]
                flow *= node.factor
                if flow < best * pruning.least_ratio:
                    continue
                if child == state.nodes:
                    node.parent, node.child, node.sibling = old.node, ABSENT, parent.child
                    node.slot, parent.child = 0, child
                    state.nodes += 1
                new = beam[grown]
                new.node, new.next_blank, new.next_voiced = child, 0.0, flow
                grown, best = grown + 1, max(best, flow)

        if merging:
            _merge_histories(nodes, beam, grown, table)
        state.size, best = _prune(nodes, beam, grown, pruning, masses)
        state.log_scale += math.log(best)
    state.frame = len(frames)
    return True


@kernel(allocates=False)
def finish(nodes: Any, beam: Any, scorer: Any, scores: np.ndarray, table: np.ndarray) -> None:
    """End every hypothesis, and write the log score of each distinct text at its first slot.

    A trailing separator, or other word pieces, reach the same text by another prefix. Those later
    slots get -inf.
    """
    for place in range(2 * len(beam)):
        table[place] = ABSENT
    for slot in range(len(beam)):
        gain, beam[slot].key = end_sentence(nodes[beam[slot].node], scorer)
        score = gain + math.log(beam[slot].blank + beam[slot].voiced)
        scores[slot] = -np.inf
        first = _first_alike(beam, slot, table, 2 * len(beam))
        low, high = min(score, scores[first]), max(score, scores[first])
        scores[first] = high + math.log1p(math.exp(low - high)) if low > -np.inf else high
