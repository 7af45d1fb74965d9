"""Frames of scores as probabilities, and the best path through them."""

import math

import numpy as np

from shoal.tasks._jit import kernel

# Rows of 16-bit probabilities sum to one only roughly.
_MOST_PROBABILITY = 1.05
# A logit this far under the best adds less to a sum than float32 resolves.
_NEGLIGIBLE = -17.0
_PADDING = -100.0


@kernel(allocates=False)
def survey(frames: np.ndarray) -> tuple[int, bool, int]:
    """Return (the frames before any padding, whether they are probabilities, a bad frame or -1).

    A frame is bad if it holds NaN or +inf, or leaves every label impossible.
    """
    length = len(frames)
    while length:
        filler = frames[length - 1, 0]
        padded = filler == 0 or filler == _PADDING or filler == -np.inf
        for column in range(frames.shape[1]):
            padded &= frames[length - 1, column] == filler
        if not padded:
            break
        length -= 1

    linear, all_zero = True, -1
    for frame in range(length):
        valid, possible = True, False
        for column in range(frames.shape[1]):
            valid &= frames[frame, column] < np.inf
            possible |= frames[frame, column] > -np.inf
        if not (valid and possible):
            return length, linear, frame
        if linear:
            total = 0.0
            for column in range(frames.shape[1]):
                linear &= frames[frame, column] >= 0
                total += frames[frame, column]
            linear &= total <= _MOST_PROBABILITY
            if total == 0 and all_zero < 0:
                all_zero = frame
    return length, linear, all_zero if linear else -1


@kernel(allocates=False)
def normalize(frames: np.ndarray, frame: int, linear: bool, chances: np.ndarray) -> int:
    """Write one frame's probabilities into `chances`, and return its likeliest column."""
    best, top = 0, frames[frame, 0]
    for column in range(1, len(chances)):
        if frames[frame, column] > top:
            best, top = column, frames[frame, column]
    total = 0.0
    for column in range(len(chances)):
        if linear:
            chances[column] = frames[frame, column]
        else:
            gap = frames[frame, column] - top
            chances[column] = math.exp(gap) if gap > _NEGLIGIBLE else 0.0
        total += chances[column]
    scale = 1 / total
    for column in range(len(chances)):
        chances[column] *= scale
    return best


@kernel(allocates=False)
def best_path(
    frames: np.ndarray, linear: bool, chances: np.ndarray, path: np.ndarray
) -> tuple[int, float]:
    """Write the likeliest labels without repeats. Return their count and log-probability."""
    count, score = 0, 0.0
    for frame in range(len(frames)):
        label = normalize(frames, frame, linear, chances)
        score += math.log(chances[label])
        if count == 0 or path[count - 1] != label:
            path[count] = label
            count += 1
    return count, score
