"""When each label of a text was spoken: the likeliest path that spells it (Viterbi).

State 2i + 1 is label i, and the even states are the blanks around it. The search has said how early
each label can come, so only a band of states behind that front is needed, and the work is linear.
"""

from typing import Any

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks.decoding._ctc.kernels.frames import survey, weigh

BAND = 64
# No state that can be reached loses all its mass, so some path always arrives.
_LEAST_CHANCE, _LEAST_MASS = 1e-30, 1e-200


@kernel(allocates=False)
def align(
    frames: np.ndarray,
    labels: Any,
    quiet: np.ndarray,
    path: np.ndarray,
    chances: np.ndarray,
    masses: np.ndarray,
    moves: np.ndarray,
    spans: np.ndarray,
) -> None:
    """Write (first frame, frame after the last, highest probability) for each label of a path.

    `quiet` lists the columns that have no letters. `masses` has a zero for each state, and `moves`
    BAND places for each frame. `spans` starts as zeros.
    """
    length, linear = survey(frames)
    born, masses[0] = 0, 1.0
    for frame in range(length):
        stale = max(0, 2 * born - BAND + 1)
        born += born < len(path) and path[born, 1] <= frame
        total = weigh(frames, frame, linear, chances)
        if not total:
            for place in range(BAND):
                moves[frame, place] = 0
            continue
        blank = separator = best = 0.0
        for column in quiet:
            blank += chances[column] * (not labels[column].breaks)
            separator += chances[column] * labels[column].breaks
        front = 2 * born
        for state in range(front, max(-1, front - BAND), -1):
            index, mass, move = state // 2, masses[state], 0
            if state - 1 >= stale and masses[state - 1] > mass:
                mass, move = masses[state - 1], 1
            if state % 2:
                chance = float(chances[path[index, 0]])
                may_skip = state - 2 >= stale and path[index - 1, 0] != path[index, 0]
                if may_skip and masses[state - 2] > mass:
                    mass, move = masses[state - 2], 2
            else:  # Between words, a further separator is as good as a blank.
                idle = index == 0 or index == len(path) or not labels[path[index - 1, 0]].letters
                chance = blank + separator * idle
            masses[state] = max(mass * max(chance, _LEAST_CHANCE), _LEAST_MASS) if mass else 0.0
            moves[frame, front - state], best = move, max(best, masses[state])
        for state in range(front, max(-1, front - BAND), -1):
            masses[state] /= best

    state = 2 * len(path)
    if state and masses[state - 1] > masses[state]:
        state -= 1
    for frame in range(length - 1, -1, -1):
        total = weigh(frames, frame, linear, chances) if state % 2 else 0.0
        if total:
            span = spans[state // 2]
            span[0], span[1] = frame, max(span[1], frame + 1)
            span[2] = max(span[2], chances[path[state // 2, 0]] / total)
        state -= moves[frame, 2 * born - state]
        born -= born > 0 and path[born - 1, 1] >= frame
