"""What the attention search needs of CTC and of an n-gram model, one output label at a time."""

import math
from typing import Any

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks.decoding._ctc.kernels.prefixes import end_sentence, extend
from shoal.tasks.decoding.lm.states import score_next

# A term this far under another does not change their sum in float64.
_NEGLIGIBLE = -37.0


@kernel(allocates=False)
def _log_sum(left: float, right: float) -> float:
    low, high = min(left, right), max(left, right)
    return high + math.log1p(math.exp(low - high)) if low - high > _NEGLIGIBLE else high


@kernel(allocates=False)
def extend_masses(
    label: np.ndarray, blank: np.ndarray, inflow: np.ndarray, masses: np.ndarray
) -> None:
    """Write a prefix's log masses, (all paths, those that end in a blank), after each frame.

    `label` and `blank` are log-probabilities in each frame, and `inflow` the parent's mass that
    may pass on before it. These are logarithms, since one row can span more than a float's range.
    """
    voiced = masses[0, 0] = masses[1, 0] = -np.inf
    for frame in range(len(label)):
        voiced = _log_sum(voiced, inflow[frame]) + label[frame]
        masses[1, frame + 1] = masses[0, frame] + blank[frame]
        masses[0, frame + 1] = _log_sum(voiced, masses[1, frame + 1])


@kernel(allocates=False)
def score_words(
    nodes: Any, candidates: np.ndarray, end: int, scorer: Any, gains: np.ndarray
) -> None:
    """Write what a model of words or characters adds for each hypothesis's candidates.

    The hypotheses are the first nodes, and the candidates' nodes are written after them, by rows.
    """
    rows, columns = candidates.shape
    for row in range(rows):
        for column in range(columns):
            child = rows + row * columns + column
            if candidates[row, column] == end:
                nodes[child] = nodes[row]
                gains[row, column] = end_sentence(nodes[child], scorer, np.bool_(False))
            else:
                gains[row, column] = extend(nodes, row, candidates[row, column], child, scorer)


@kernel(allocates=False)
def score_labels(
    model: Any, hashed: Any, states: Any, words: np.ndarray, gains: np.ndarray
) -> None:
    """Write ln P of each word after its own state, and add it to that state."""
    for index in range(len(words)):
        gains[index] = score_next(model, hashed, states[index], words[index]) * math.log(10)
