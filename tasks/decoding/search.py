"""Run the kernels over one utterance, giving them memory as they ask for it."""

import numpy as np

from shoal.tasks.decoding.beam_kernel import HYPOTHESIS, PROGRESS, Pruning, advance, finish
from shoal.tasks.decoding.frames_kernel import best_path
from shoal.tasks.decoding.ngram_kernel import ABSENT
from shoal.tasks.decoding.prefix_kernel import NODE, Scorer, compact, trace

_FIRST_NODES, _FIRST_HYPOTHESES = 1 << 15, 1 << 11


def greedy_search(frames: np.ndarray, linear: bool) -> tuple[np.ndarray, float]:
    """Return the labels of the likeliest path, without repeats, and its log-probability."""
    path = np.empty(len(frames), np.int32)
    count, score = best_path(frames, linear, np.empty(frames.shape[1]), path)
    return path[:count], score


def beam_search(
    frames: np.ndarray, linear: bool, scorer: Scorer, pruning: Pruning
) -> tuple[np.ndarray, float]:
    """Return labels that spell the best text, and its log score."""
    nodes, beam = np.empty(_FIRST_NODES, NODE), np.empty(_FIRST_HYPOTHESES, HYPOTHESIS)
    nodes[0] = (0, 0, ABSENT, ABSENT, 0, scorer.model.start, 0, 0, 1.0, 0, 0)
    # The empty prefix has no voiced mass, so the label in its node never matters.
    beam[0] = (0, 1.0, 0.0, 0.0, 0.0, 0)
    progress = np.array([(0, 1, 1, 0, 0.0)], PROGRESS)
    chances, columns = np.empty(frames.shape[1]), np.empty(frames.shape[1], np.int64)
    while True:
        scores, table = np.empty(len(beam)), np.empty(2 * len(beam), np.int64)
        done = advance(
            frames, linear, scorer, pruning, progress, nodes, beam, scores, table, chances, columns
        )
        _, used, size, wanted, log_scale = progress.item()
        if done:
            break
        beam = _with_room(beam, size, size + wanted)
        if used + wanted > len(nodes):
            progress["nodes"] = used = compact(nodes, beam[:size], np.zeros(used, np.int32))
            # With half the array free, compacting takes constant time for each node made.
            nodes = _with_room(nodes, used, 2 * (used + wanted))

    finish(nodes, beam[:size], scorer, scores, table)
    best = scores[:size].argmax()
    path = np.empty(len(frames), np.int32)
    start = trace(nodes, beam["node"][best], path)
    return path[start:], log_scale + float(scores[best])


def _with_room(records: np.ndarray, used: int, length: int) -> np.ndarray:
    if length <= len(records):
        return records
    larger = np.empty(max(length, 2 * len(records)), records.dtype)
    larger[:used] = records[:used]
    return larger
