"""One pair's warping path. Its distance equals that of `warp` to the last bit."""

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks._jit.vectors import per_cache_line
from shoal.tasks.distances._dtw.kernels.steps import TOGETHER, finish_sums, sum_terms

_DIAGONAL, _LEFT, _UP = range(3)


@kernel
def trace(
    panel: np.ndarray,
    rows: int,
    frames: np.ndarray,
    term: int,
    finish: int,
    band: int,
    cost: np.ndarray,
    totals: np.ndarray,
    moves: np.ndarray,
    path: np.ndarray,
) -> int:
    """Write the path from its end backwards, and return its length. Its cost is `totals[rows]`.

    The first sequence's frames are spread over the lanes of `panel`, and `frames` is the second.
    `totals` starts as 0 and then infinities. `moves` is (column, row of the band).
    """
    lanes, (columns, dim) = per_cache_line(frames), frames.shape
    above, below = band + max(columns - rows, 0), band + max(rows - columns, 0)
    offsets = np.empty(TOGETHER, np.int64)
    for begin in range(0, columns, TOGETHER):
        count = min(TOGETHER, columns - begin)
        for n in range(TOGETHER):
            offsets[n] = min(begin + n, columns - 1) * dim
        top = max(begin - above, 0) // lanes
        height = (min(begin + count + below, rows) + lanes - 1) // lanes - top
        sum_terms(term, False, cost, panel, frames, offsets, count, height, top, dim)
        finish_sums(finish, cost, count * height)
        for n in range(count):
            column = begin + n
            first = max(column - above, 0)
            diagonal = totals[first]
            totals[first] = np.inf
            for row in range(first, min(column + below + 1, rows)):
                left, best, move = totals[row + 1], diagonal, _DIAGONAL
                if left < best:
                    best, move = left, _LEFT
                if totals[row] < best:
                    best, move = totals[row], _UP
                totals[row + 1] = best + cost[(n * height - top) * lanes + row]
                moves[column, row - first], diagonal = move, left

    row, column, length = rows - 1, columns - 1, 0
    while row >= 0 and column >= 0:
        path[length, 0], path[length, 1], length = row, column, length + 1
        move = moves[column, row - max(column - above, 0)]
        row, column = row - (move != _LEFT), column - (move != _UP)
    return length
