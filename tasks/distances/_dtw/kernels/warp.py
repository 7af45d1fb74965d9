"""DTW over sweeps. A sweep is one run of the recurrence, with a different pair in each lane.

Item `n` is `frames[starts[n]:starts[n + 1]]`, and is never empty.
"""

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks._jit.vectors import per_cache_line
from shoal.tasks.distances._dtw.kernels.steps import (
    TOGETHER,
    edit_column,
    finish_sums,
    sum_terms,
    warp_column,
)

NO_BAND = 1 << 40


def columns_at_once(dim: int) -> int:
    """Return for how many columns of the longest left item `cost` should have room.

    A wide frame should meet many columns while it is in cache. With narrow ones it matters more
    that the costs stay there.
    """
    return 8 * TOGETHER if dim >= 64 else TOGETHER


@kernel
def warp(
    frames: np.ndarray,
    starts: np.ndarray,
    lefts: np.ndarray,
    rights: np.ndarray,
    batches: np.ndarray,
    first_paired: int,
    term: int,
    finish: int,
    band: int,
    edit: bool,
    orders: int,
    panel: np.ndarray,
    second_panel: np.ndarray,
    cost: np.ndarray,
    state: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out`, as (sweep, 3, lane), with each pair's last cell of the state.

    `lefts` and `rights` hold each (sweep, lane)'s items, and an idle lane's left is -1. The sweeps
    between two `batches` share a panel of lefts, and each has one right for all its lanes. Those
    from `first_paired` on have a batch each, and a right for each lane.
    """
    lanes, dim = per_cache_line(frames), frames.shape[1]
    most = len(cost) // (len(state) - 1)
    members = np.empty(lanes, np.int32)
    offsets = np.empty(most, np.int64)
    for batch in range(len(batches) - 1):
        sweep, end = batches[batch], batches[batch + 1]
        paired = sweep >= first_paired
        for lane in range(lanes):
            members[lane] = -1
            for each in range(sweep, end):
                members[lane] = max(members[lane], lefts[each, lane])
        _pack(frames, starts, members, panel)
        if paired:
            _pack(frames, starts, rights[sweep], second_panel)
        column, shape = 0, _extent(starts, lefts, rights, sweep, band)
        while sweep < end:
            # Look ahead for the next columns, through several sweeps if they are short.
            ahead, at, count, later = sweep, column, 0, shape
            top, bottom = NO_BAND, 0
            while count < most and ahead < end:
                rows, _, width, above, below = later
                top, bottom = min(top, max(at - above, 0)), max(bottom, min(at + below + 1, rows))
                offsets[count] = (at * lanes if paired else starts[rights[ahead, 0]] + at) * dim
                count, at = count + 1, at + 1
                if at == width:
                    ahead, at = ahead + 1, 0
                    later = _extent(starts, lefts, rights, min(ahead, end - 1), band)
            for spare in range(count, most):
                offsets[spare] = offsets[0]
            source, height = second_panel if paired else frames, bottom - top
            sum_terms(term, paired, cost, panel, source, offsets, count, height, top, dim)
            finish_sums(finish, cost, count * height)

            for n in range(count):
                rows, narrowest, width, above, below = shape
                origin = n * height - top
                if column == 0:
                    _reset(state, rows, edit)
                if edit:
                    edit_column(state, cost, origin, rows)
                else:
                    first, last = max(column - above, 0), min(column + below + 1, rows)
                    if band != NO_BAND:
                        _fence(
                            cost, origin, first, last, column, starts, lefts, rights, sweep, band
                        )
                    warp_column(orders, state, cost, origin, first, last)
                column += 1
                if column >= narrowest:
                    _collect(state, column, starts, lefts, rights, sweep, out)
                if column == width:
                    sweep, column = sweep + 1, 0
                    shape = _extent(starts, lefts, rights, min(sweep, end - 1), band)


@kernel(allocates=False)
def _pack(frames: np.ndarray, starts: np.ndarray, members: np.ndarray, panel: np.ndarray) -> None:
    """Lay items side by side. What a lane holds past its item's end is never read back."""
    lanes, dim = per_cache_line(frames), frames.shape[1]
    for row in range(len(panel) // lanes):
        for begin in range(0, dim, 64):  # In pieces, so that the writes stay in cache.
            written = False
            for lane in range(lanes):
                item = members[lane]
                if item >= 0 and starts[item] + row < starts[item + 1]:
                    frame, written = np.uint64(starts[item] + row), True
                    for k in range(begin, min(begin + 64, dim)):
                        at = np.uint64((row * dim + k) * lanes + lane)
                        panel.flat[at] = frames[frame, np.uint64(k)]
            if not written:
                return


@kernel(allocates=False)
def _extent(
    starts: np.ndarray, lefts: np.ndarray, rights: np.ndarray, sweep: int, band: int
) -> tuple[int, int, int, int, int]:
    """Return the rows, the fewest and most columns, and the band's reach from the diagonal."""
    rows, narrowest, width, above, below = 0, NO_BAND, 0, 0, 0
    for lane in range(lefts.shape[1]):
        left, right = lefts[sweep, lane], rights[sweep, lane]
        if left >= 0:
            n, m = starts[left + 1] - starts[left], starts[right + 1] - starts[right]
            rows, narrowest, width = max(rows, n), min(narrowest, m), max(width, m)
            above, below = max(above, m - n), max(below, n - m)
    return rows, narrowest, width, above + band, below + band


@kernel(allocates=False)
def _reset(state: np.ndarray, rows: int, edit: bool) -> None:
    lanes = per_cache_line(state)
    for lane in range(lanes):
        state[0, 0, lane] = state[0, 1, lane] = state[0, 2, lane] = 0
    for row in range(1, rows + 1):
        for lane in range(lanes):
            state[np.uint64(row), 0, lane] = row if edit else np.inf


@kernel(allocates=False)
def _fence(
    cost: np.ndarray,
    origin: int,
    first: int,
    last: int,
    column: int,
    starts: np.ndarray,
    lefts: np.ndarray,
    rights: np.ndarray,
    sweep: int,
    band: int,
) -> None:
    """Close the rows that lie in another lane's band, but not in this one's."""
    for lane in range(lefts.shape[1]):
        left, right = lefts[sweep, lane], rights[sweep, lane]
        if left >= 0:
            excess = (starts[left + 1] - starts[left]) - (starts[right + 1] - starts[right])
            for row in range(first, min(column - band + min(excess, 0), last)):
                cost[origin + row, lane] = np.inf
            for row in range(max(column + band + max(excess, 0) + 1, first), last):
                cost[origin + row, lane] = np.inf


@kernel(allocates=False)
def _collect(
    state: np.ndarray,
    columns: int,
    starts: np.ndarray,
    lefts: np.ndarray,
    rights: np.ndarray,
    sweep: int,
    out: np.ndarray,
) -> None:
    for lane in range(lefts.shape[1]):
        left, right = lefts[sweep, lane], rights[sweep, lane]
        if left >= 0 and starts[right + 1] - starts[right] == columns:
            for n in range(3):
                out[sweep, n, lane] = state[starts[left + 1] - starts[left], n, lane]
