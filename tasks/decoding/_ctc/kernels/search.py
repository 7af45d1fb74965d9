"""One utterance from its frames to its best texts, in one call, so that the GIL is taken once."""

import math
from typing import Any

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks._jit.intrinsics import empty
from shoal.tasks.decoding._ctc.kernels.beam import BAD_FRAME, NEEDS_ROOM, PROGRESS, advance
from shoal.tasks.decoding._ctc.kernels.frames import survey
from shoal.tasks.decoding._ctc.kernels.hotwords import SPACE
from shoal.tasks.decoding._ctc.kernels.prefixes import compact, end_sentence, plant
from shoal.tasks.decoding._ctc.kernels.pruning import HYPOTHESIS, first_alike
from shoal.tasks.decoding.lm.kernels import ABSENT

#: A distinct text: its scores, the node of its likeliest prefix, and where its path and its bytes
#: stop among those of all the texts.
ENDING = np.dtype(
    [
        ("score", "f8"),
        ("lm_score", "f8"),
        ("hotword_score", "f8"),
        ("node", "i8"),
        ("path_stop", "i8"),
        ("text_stop", "i8"),
    ],
    align=True,
)


@kernel(allocates=False)
def _copy(source: Any, target: Any, count: int) -> None:
    for index in range(count):
        target[index] = source[index]


@kernel(allocates=False)
def _end_beam(
    nodes: Any, state: Any, beam: Any, scorer: Any, drop_word: bool, table: np.ndarray, endings: Any
) -> int:
    """End every hypothesis, and write each distinct text to `endings`. Return their count.

    A trailing separator, or other word pieces, reach the same text by another prefix.
    """
    for place in range(2 * state.size):
        table[place] = ABSENT
    count: Any = np.int64(0)
    ended = nodes[state.nodes]
    for slot in range(state.size):
        node, mass = np.int64(beam[slot].node), beam[slot].blank + beam[slot].voiced
        nodes[state.nodes] = nodes[node]
        score = state.log_scale + math.log(mass) + end_sentence(ended, scorer, drop_word)
        if score == -np.inf:
            continue
        while drop_word and nodes[node].letters:
            is_first = scorer.labels[nodes[node].label].breaks
            node = np.int64(nodes[node].parent)
            if is_first:
                break
        beam[count].key = ended.text_hash  # The slots up to this one have been read.
        place = first_alike(beam, count, table, 2 * state.size)
        ending = endings[place]
        if place == count:
            ending.score, ending.node, beam[place].next_blank = score, node, score
            ending.lm_score, ending.hotword_score = ended.lm_score, ended.hotword_score
            count += 1
            continue
        if score > beam[place].next_blank:
            ending.node, ending.lm_score, beam[place].next_blank = node, ended.lm_score, score
        low, high = min(score, ending.score), max(score, ending.score)
        ending.score = high + math.log1p(math.exp(low - high))
    return count


@kernel(allocates=False)
def _rank(endings: Any, count: int, wanted: int) -> None:
    """Sort the `wanted` best endings to the front. The array's last place is spare."""
    for rank in range(wanted):
        best = rank
        for other in range(rank + 1, count):
            if endings[other].score > endings[best].score:
                best = other
        endings[-1] = endings[rank]
        endings[rank] = endings[best]
        endings[best] = endings[-1]


@kernel(allocates=False)
def spell_out(
    path: np.ndarray, labels: Any, letters: np.ndarray, text: np.ndarray, start: int
) -> int:
    """Write what a path spells into `text` from `start`, with single spaces. Return its stop."""
    stop, spaced = start, False
    for step in range(len(path)):
        label = labels[path[step, 0]]
        spaced |= label.breaks
        for position in range(label.start, label.middle):
            if letters[position] == SPACE:
                spaced = True
                continue
            if spaced and stop > start:
                text[stop] = SPACE
                stop += 1
            text[stop], spaced = letters[position], False
            stop += 1
    return stop


@kernel(allocates=False)
def conclude(
    nodes: Any, state: Any, beam: Any, scorer: Any, n_best: int, table: np.ndarray, endings: Any
) -> tuple[int, int, int]:
    """Put the best texts first in `endings`. Return their count, their labels and most bytes."""
    count: Any = np.int64(0)
    for attempt in range(2):  # The audio may stop inside a word of the lexicon.
        count = count or _end_beam(nodes, state, beam, scorer, attempt > 0, table, endings)
    wanted = min(count, n_best)
    _rank(endings, count, wanted)
    size: Any = 0
    steps = 0
    for rank in range(wanted):
        node = endings[rank].node
        while node:
            label = scorer.labels[nodes[node].label]
            steps, size = steps + 1, size + 1 + np.int32(label.middle - label.start)
            node = np.int64(nodes[node].parent)
        endings[rank].path_stop = steps
    return wanted, steps, size


@kernel(allocates=False)
def trace_back(
    nodes: Any, endings: Any, labels: Any, letters: np.ndarray, paths: np.ndarray, text: np.ndarray
) -> None:
    """Write the endings' paths and texts, one after another."""
    size = np.int64(0)
    for rank in range(len(endings)):
        ending = endings[rank]
        node, step = ending.node, ending.path_stop
        while node:
            step -= 1
            paths[step, 0], paths[step, 1] = nodes[node].label, nodes[node].frame
            node = np.int64(nodes[node].parent)
        size = ending.text_stop = spell_out(
            paths[step : ending.path_stop], labels, letters, text, size
        )


@kernel(allocates=False)
def begin(state: Any, nodes: Any, beam: Any, scorer: Any, tried: np.ndarray) -> None:
    """Make the empty prefix the only hypothesis."""
    for column in range(len(tried)):
        tried[column] = 0.0
    plant(nodes[0], scorer)
    first = beam[0]
    first.node, first.label, first.blank, first.voiced = 0, len(tried) - 1, 1.0, 0.0
    state.frame, state.nodes, state.size, state.unmerged, state.log_scale = 0, 1, 1, 0, 0.0


@kernel
def beam_search(frames: np.ndarray, scorer: Any, pruning: Any, room: int) -> tuple[Any, ...]:
    """Return (a bad frame or -1, the best ENDINGs, their paths, their texts in UTF-8).

    A path has a row of (label, earliest frame) for each label. `room` is the number of nodes to
    start with, at least 2.
    """
    width = frames.shape[1]
    length, linear = survey(frames)
    nodes, beam = empty(room, scorer.no_nodes.dtype), empty(1 + room // 8, HYPOTHESIS)
    chances, columns = empty(width, np.float32), empty(width, np.uint32)
    tried, progress = empty(width + 1, np.float64), empty(1, PROGRESS)
    state = progress[0]
    begin(state, nodes, beam, scorer, tried)
    while True:
        masses, table = empty(len(beam), np.float64), empty(2 * len(beam), np.int32)
        outcome = advance(
            frames[:length],
            linear,
            scorer,
            pruning,
            state,
            nodes,
            beam,
            masses,
            table,
            chances,
            tried,
            columns,
        )
        if outcome != NEEDS_ROOM:
            break
        if state.size + state.wanted > len(beam):
            wider = empty(2 * (state.size + state.wanted), HYPOTHESIS)
            _copy(beam, wider, state.size)
            beam = wider
        if state.nodes + state.wanted > len(nodes):
            state.nodes = compact(nodes, state.nodes, beam, state.size)
            # With half the array free, compacting takes constant time for each node made.
            if 2 * (state.nodes + state.wanted) > len(nodes):
                more = empty(3 * (state.nodes + state.wanted), nodes.dtype)
                _copy(nodes, more, state.nodes)
                nodes = more

    endings = empty(state.size + 1, ENDING)
    wanted, steps, size = conclude(nodes, state, beam, scorer, pruning.n_best, table, endings)
    endings, paths, text = endings[:wanted], empty((steps, 2), np.int32), empty(size, np.uint8)
    trace_back(nodes, endings, scorer.labels, scorer.text, paths, text)
    # A record holds no reference, so `state` is alive only until this last use of its array.
    return progress["frame"][0] if outcome == BAD_FRAME else -1, endings, paths, text
