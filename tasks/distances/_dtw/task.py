"""What a task does: load a block's items, and measure its pairs."""

import math
from typing import Any, NamedTuple

import numpy as np

from shoal import pipeline
from shoal._errors import InputError
from shoal.pipeline.exact.dtypes import holds
from shoal.tasks._jit import aligned
from shoal.tasks.distances._dtw.blocks import Block, cut_pairs, sorted_by
from shoal.tasks.distances._dtw.kernels.pairs import share_sweeps
from shoal.tasks.distances._dtw.kernels.path import trace
from shoal.tasks.distances._dtw.kernels.simd import LANE_BYTES
from shoal.tasks.distances._dtw.kernels.steps import AS_GIVEN, MIRRORED, TOGETHER
from shoal.tasks.distances._dtw.kernels.warp import columns_at_once, warp
from shoal.tasks.distances._dtw.metrics import FrameDistance, Method
from shoal.tasks.distances.io.segments import Segments


class Alignment(NamedTuple):
    """What `dtw` gives for a pair with ``paths=True``.

    Attributes
    ----------
    distance : float
        As without the path.
    path : (cells, 2) array
        The numbers of the frames that are matched, from the first two to the last two.
    """

    distance: float
    path: np.ndarray


def measure_pairs(a: np.ndarray, x: np.ndarray, segments: Segments, method: Method) -> np.ndarray:
    """Return the distances of any pairs, loading as many items at a time as memory allows."""
    # Numbered afresh, so that the time does not grow with the items that the job has elsewhere.
    used = np.zeros(len(segments), bool)
    used[a] = used[x] = True
    items = np.flatnonzero(used)
    numbers = np.empty(len(segments), np.int32)
    numbers[items] = np.arange(len(items))
    lengths = segments.lengths[items]
    blocks, order = cut_pairs(numbers[a], numbers[x], lengths, method, by_cost=False)
    blocks = [block._replace(items=items[block.items]) for block in blocks]
    return in_order([measure_block(block, segments, method) for block in blocks], order)


def in_order(parts: list[np.ndarray], order: np.ndarray) -> np.ndarray:
    """Put blocks' distances back in the order in which their pairs were asked for."""
    distances, begin = np.empty(len(order)), 0
    for part in parts:
        distances[order[begin : begin + len(part)]] = part
        begin += len(part)
    return distances


def measure_block(block: Block, segments: Segments, method: Method) -> Any:
    """Return an array of the block's distances, or a list of its alignments."""
    pipeline.count(pairs=len(block.lefts))
    loaded = segments.load(block.items)
    if (distance := method.frame_distance) is None:
        return _call_function(block, loaded, segments, method)
    for item, own in zip(block.items, loaded, strict=True) if method.compares_units else ():
        if own.dtype.kind in "iu" and not holds(method.dtype, own):
            raise InputError(
                f"The {segments.describe(item)} has units that {method.dtype} cannot tell apart. "
                "Give all sequences one type of integer, and no dtype."
            )
    lengths = segments.lengths[block.items]
    frames, starts = _joined(loaded, method)
    if method.problem_with(frames):
        for item, own in zip(block.items, np.split(frames, starts[1:-1]), strict=True):
            if problem := method.problem_with(own):
                raise InputError(f"The {segments.describe(item)} {problem}.")
    del loaded
    frames = distance.prepare(frames)
    if method.paths:
        items = [frames[start : start + n] for start, n in zip(starts, lengths, strict=False)]
        return [_align(items[a], items[x], distance, method) for a, x in _as_asked(block)]
    distances = _warp_in_lanes(block, frames, starts, distance, method)
    if not lengths.all():
        one, other = lengths[block.lefts], lengths[block.rights]
        apart = one + other if method.metric == "edit" else np.where(one + other, np.inf, 0)
        distances = np.where(one * other, distances, apart)
    return distances


def _joined(loaded: list[np.ndarray], method: Method) -> tuple[np.ndarray, np.ndarray]:
    """Lay items end to end. An empty one gets a stand-in frame, to spare the kernels a case."""
    parts = [frames if len(frames) else np.ones((1, method.dim)) for frames in loaded]
    starts = np.cumsum([0, *map(len, parts)])
    frames = np.empty((starts[-1], method.dim), method.dtype)
    with np.errstate(over="ignore"):  # It is then refused as infinite.
        return np.concatenate(parts, out=frames, casting="unsafe"), starts


def _warp_in_lanes(
    block: Block, frames: np.ndarray, starts: np.ndarray, distance: FrameDistance, method: Method
) -> np.ndarray:
    lengths, lanes, dim = np.diff(starts), LANE_BYTES // frames.itemsize, frames.shape[1]
    lefts, rights, batches, first_paired, places = _sweeps(block, lengths, lanes)
    rows, columns = lengths[lefts[lefts >= 0]].max(), lengths[rights[first_paired:]].max(initial=0)
    panels = (aligned((count * lanes, dim), frames.dtype) for count in (rows, columns))
    cost = aligned((columns_at_once(dim) * rows, lanes), frames.dtype)
    state = aligned((rows + 1, 3, lanes), frames.dtype)
    out = np.empty((len(lefts), 3, lanes), frames.dtype)
    orders = AS_GIVEN * (not block.swapped.all()) + MIRRORED * bool(block.swapped.any())
    how = distance.term, distance.finish, method.band, method.metric == "edit", orders
    warp(frames, starts, lefts, rights, batches, first_paired, *how, *panels, cost, state, out)
    totals = out[:, 0].ravel()[places].astype(np.float64)
    if method.normalize:
        totals /= np.where(block.swapped, out[:, 2].ravel()[places], out[:, 1].ravel()[places])
    return totals


def _sweeps(block: Block, lengths: np.ndarray, lanes: int) -> tuple[Any, ...]:
    """Return the sweeps as `warp` takes them, and each pair's place among their lanes."""
    count, least = len(block.lefts), lanes // 3 + 1
    # Copies, since a block that has travelled may be read-only, which would be compiled anew.
    pairs, slots = (block.lefts.copy(), block.rights.copy()), block.slots.copy()
    panels = (slots // lanes)[pairs[0]]
    order = sorted_by(panels - panels.min(), np.arange(count))
    places = np.full(count, -1)
    lefts, rights = np.empty((2, count // least + 1, lanes), np.int32)
    panels = np.empty(len(lefts), np.int32)
    shared = share_sweeps(order, *pairs, slots, least, places, lefts, rights, panels)

    # The rest have too few partners in common, so both their sides are packed, like with like.
    rest = np.flatnonzero(places < 0)
    rest = rest[np.lexsort((lengths[pairs[0][rest]], lengths[pairs[1][rest]] // 4))]
    places[rest] = shared * lanes + np.arange(len(rest))
    total = shared + math.ceil(len(rest) / lanes)
    lefts[shared:total], rights[shared:total] = -1, pairs[1][rest[-1]] if len(rest) else 0
    lefts.ravel()[places[rest]], rights.ravel()[places[rest]] = pairs[0][rest], pairs[1][rest]
    begins = np.flatnonzero(np.diff(panels[:shared], prepend=-1))
    batches = np.concatenate([begins, np.arange(shared, total + 1)])
    return lefts[:total], rights[:total], batches, shared, places


def _as_asked(block: Block) -> list[list[int]]:
    pairs = np.stack([block.lefts, block.rights], axis=1)
    return np.where(block.swapped[:, None], pairs[:, ::-1], pairs).tolist()


def _align(a: np.ndarray, x: np.ndarray, distance: FrameDistance, method: Method) -> Alignment:
    rows, columns, lanes = len(a), len(x), LANE_BYTES // a.itemsize
    if not (rows and columns):
        return Alignment(math.inf if rows or columns else 0.0, np.empty((0, 2), np.int32))
    padded = np.zeros((rows + -rows % lanes, a.shape[1]), a.dtype)
    padded[:rows] = a
    panel = padded.reshape(-1, lanes, a.shape[1]).transpose(0, 2, 1).flatten()
    cost, totals = np.empty(TOGETHER * len(padded), a.dtype), np.full(rows + 1, np.inf, a.dtype)
    totals[0] = 0
    moves = np.zeros((columns, min(rows, abs(rows - columns) + 2 * method.band + 1)), np.uint8)
    path = np.empty((rows + columns, 2), np.int32)
    how = distance.term, distance.finish, method.band
    cells = trace(panel, rows, x, *how, cost, totals, moves, path)
    return Alignment(
        float(totals[rows]) / (cells if method.normalize else 1), path[:cells][::-1].copy()
    )


def _call_function(
    block: Block, loaded: list[np.ndarray], segments: Segments, method: Method
) -> np.ndarray:
    assert callable(method.metric)
    distances = np.empty(len(block.lefts))
    for n, pair in enumerate(_as_asked(block)):
        try:
            # Copies, because functions written for ABXpy may scale their arguments in place.
            result = method.metric(*(loaded[item].astype(method.dtype) for item in pair))
            distances[n] = float(np.asarray(result).item())
            if math.isnan(distances[n]):
                raise ValueError("it returned NaN")
        except Exception as error:
            a, x = (segments.describe(block.items[item]) for item in pair)
            problem = f"{type(error).__name__}: {error}"
            raise RuntimeError(f"the distance between {a} and {x} failed with {problem}") from error
    return distances
