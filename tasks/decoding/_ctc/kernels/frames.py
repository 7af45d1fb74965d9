"""Frames of scores as probabilities, and the best path through them."""

import math
from typing import Any

import numpy as np

from shoal.tasks._jit import kernel

# Rows of 16-bit probabilities sum to one only roughly.
_MOST_PROBABILITY = 1.05
_PADDING = np.float32(-100)
# The exponential of anything lower is not a normal float32.
_LEAST_GAP = np.float32(-87)
_LOG2_E, _LN_2 = np.float32(1 / math.log(2)), np.float32(math.log(2))
_TAYLOR = tuple(np.float32(1 / math.factorial(power)) for power in range(6, -1, -1))


@kernel(allocates=False)
def _is_filled(frames: np.ndarray, frame: int, filler: float) -> bool:
    filled = True
    for column in range(frames.shape[1]):
        filled &= frames[frame, column] == filler
    return filled


@kernel(allocates=False)
def survey(frames: np.ndarray) -> tuple[int, bool]:
    """Return the number of frames before trailing padding, and whether they are probabilities."""
    length = len(frames)
    while length:
        filler = frames[length - 1, 0]
        if not (filler == 0 or filler == _PADDING or filler == -np.inf):
            break
        if not _is_filled(frames, length - 1, filler):
            break
        length -= 1
    for frame in range(length):
        total, negative = 0.0, False
        for column in range(frames.shape[1]):
            negative |= frames[frame, column] < 0
            total += frames[frame, column]
        if (negative or total > _MOST_PROBABILITY) and not _is_filled(frames, frame, _PADDING):
            return length, False
    return length, True


@kernel(allocates=False)
def _ordered(bits: Any) -> Any:
    """Map a float32's bits to an integer that sorts as the float does, or back."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@kernel(inline=True, allocates=False)
def _exp(gap: Any) -> Any:
    """Return exp of a float32 that is at most zero. Unlike the library's, a loop of it is SIMD."""
    bounded = gap if gap > _LEAST_GAP else _LEAST_GAP
    twos = np.rint(bounded * _LOG2_E)
    rest, series = bounded - twos * _LN_2, np.float32(0)
    for term in _TAYLOR:
        series = series * rest + term
    value = series * np.int32((np.int32(twos) + 127) << 23).view(np.float32)
    outside = np.float32(0) if gap <= _LEAST_GAP else gap  # NaN stays NaN.
    return value if gap > _LEAST_GAP else outside


@kernel(fastmath=True, allocates=False)
def _total(chances: np.ndarray) -> Any:
    total = np.float32(0)
    for column in range(len(chances)):
        total += chances[column]
    return total


@kernel(allocates=False)
def weigh(frames: np.ndarray, frame: int, linear: bool, chances: np.ndarray) -> float:
    """Write a frame's probabilities, scaled so that the highest is one, and return their sum.

    The sum is zero for a row of padding. It is not finite if the frame holds NaN or +inf, or leaves
    every label impossible.
    """
    row, highest = frames[frame], np.int32(-(2**31))
    for column in range(len(chances)):  # The compiler vectorises a maximum only of integers.
        highest = max(highest, _ordered(np.float32(row[column]).view(np.int32)))
    top = np.int32(_ordered(highest)).view(np.float32)
    if top == _PADDING and _is_filled(frames, frame, _PADDING):
        return 0.0
    if linear:
        for column in range(len(chances)):
            chances[column] = row[column] / top
    else:
        for column in range(len(chances)):
            chances[column] = _exp(row[column] - top)
    return float(_total(chances))


@kernel(allocates=False)
def likeliest(chances: np.ndarray) -> int:
    """Return the first column with the highest chance."""
    best, most = 0, chances[0]
    for column in range(1, len(chances)):
        if chances[column] > most:
            best, most = column, chances[column]
    return best


@kernel(allocates=False)
def best_path(
    frames: np.ndarray, labels: Any, chances: np.ndarray, path: np.ndarray
) -> tuple[int, int, float]:
    """Write (label, frame) for the likeliest labels, without blanks and repeats.

    Returns (a bad frame or -1, the number of labels, the path's log-probability).
    """
    length, linear = survey(frames)
    count, score, previous = 0, 0.0, -1
    for frame in range(length):
        total = weigh(frames, frame, linear, chances)
        if not total < np.inf:
            return frame, count, score
        if total:
            column = likeliest(chances)
            score -= math.log(total)
            if column != previous and (labels[column].breaks or labels[column].letters):
                path[count, 0], path[count, 1] = column, frame
                count += 1
            previous = column
    return -1, count, score
