"""Distances of pairs of sequences, as a Job with one item for each block of pairs."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import chain, combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from shoal import pipeline
from shoal._errors import InputError
from shoal.pipeline import exact
from shoal.pipeline.errors import item_error
from shoal.tasks.distances._dtw.blocks import budget_for, cut_pairs
from shoal.tasks.distances._dtw.kernels.pairs import PANEL
from shoal.tasks.distances._dtw.metrics import Method, Metric
from shoal.tasks.distances._dtw.task import Alignment, in_order, measure_block, measure_pairs
from shoal.tasks.distances.io.segments import Segments, checked_array

_MOST_TILE_ITEMS = 1024
_MANY_ITEMS = 20_000
#: All pairs of so many fill 80 GB.
_MOST_MATRIX_ITEMS = 100_000
#: Tracing a path takes a byte a cell.
_MOST_TRACED_CELLS = 10**10


def dtw(
    sequences: Any,
    pairs: Any = None,
    *,
    metric: Metric = "angular",
    normalize: bool = True,
    band: int | None = None,
    paths: bool = False,
    dtype: Any = None,
    allow_empty: bool = False,
) -> pipeline.Job:
    """Measure pairs of sequences by dynamic time warping.

    Parameters
    ----------
    sequences
        A list or dict of (frames, dimensions) arrays, the result of `Features.cut`, or `Features`
        or the path of some, for whole recordings. A (frames,) array has one number a frame.
    pairs : (n, 2) integers, optional
        Positions in `sequences`. By default, all pairs.
    metric : str or function
        The distance between frames: "angular", "euclidean", "kl", "js", "sqrt_js", "hellinger" or
        "discrete". In place of DTW: "edit", or a function of two whole sequences.
    normalize : bool
        Divide DTW's total by the number of cells on the best path.
    band : int, optional
        How many frames the path may stray from the diagonals through its two ends.
    paths : bool
        Give an `Alignment` for each of `pairs`.
    dtype : "float32" or "float64", optional
        The precision of the arithmetic. By default float32 if that holds the frames exactly.
    allow_empty : bool
        Accept sequences with no frames. One is at infinity from any other, and at 0 from its like.

    Returns
    -------
    Job
        Of a float64 array with a distance a pair, or a list with `paths`. For all pairs, of an
        `xarray.DataArray` with the dimensions `a` and `x`.

    Notes
    -----
    The recurrence is ABXpy's: ``C[i, j] = d(a[i], x[j]) + min(C[i-1, j-1], C[i, j-1], C[i-1, j])``.
    Ties go in that order, so a normalised distance can differ from its mirror image. `d` is one of:

    - "angular" or "cosine": the angle, divided by pi. A frame of zeros is at 1 from any other, and
      at 0 from its like. Frames of one number are refused, since only their signs would count.
    - "euclidean", which is not squared.
    - "kl" or "kl_symmetric": the mean of both Kullback-Leibler divergences, in nats. The epsilon of
      `dtype` is added to each probability first.
    - "js" and "sqrt_js": the Jensen-Shannon divergence in nats, and its root.
    - "hellinger", from 0 to 1.
    - "discrete" or "identical": 0 if the frames are equal, and else 1.

    The metrics for probabilities scale each frame to a sum of 1, and refuse negative numbers. NaN,
    infinity and numbers that would overflow a metric are refused.

    "edit" and a function are never normalised, and have no band or path. A function gets its own
    copies of the two arrays. If it raises or returns NaN, the error names both sequences.

    A pair's distance is the same to the last bit whatever else is measured with it, so equal
    sequences tie. In float32 it is good to about six digits, except that equal frames may have an
    angle near 1e-4, and a near-tie may choose a path of another length.

    A list of pairs is held by the driver, while "all pairs" are listed only inside the tasks.
    Tracing a path takes a byte for each pair of frames. A checkpoint serves any cluster.

    Examples
    --------
    >>> units = [[0, 1, 2, 0], [2, 0, 2]]
    >>> dtw(units, [(0, 1), (1, 0)], metric="discrete").compute(scheduler="sync")
    array([0.6 , 0.75])
    """
    segments = _as_segments(sequences)
    method = Method.checked(metric, normalize, band, paths, dtype, *segments.form())
    if pairs is None:
        if paths:
            raise InputError("paths=True needs a list of pairs.")
        if len(segments) > _MOST_MATRIX_ITEMS:
            raise InputError(
                f"All pairs of {len(segments):,} sequences would fill "
                f"{8e-9 * len(segments) ** 2:,.0f} GB, and the limit is {_MOST_MATRIX_ITEMS:,} "
                "sequences. List the pairs that you need."
            )
        check_frames(segments, np.arange(len(segments)), method, allow_empty)
        return _all_pairs(segments, method)
    a, x = _checked_pairs(pairs, len(segments))
    if paths:
        _check_traces(segments.lengths[a], segments.lengths[x], method.band)
    blocks, order = cut_pairs(a, x, segments.lengths, method)
    used = np.zeros(len(segments), bool)
    for block in blocks:
        used[block.items] = True
    check_frames(segments, np.flatnonzero(used), method, allow_empty)
    gather = partial(_alignments if paths else in_order, order=order)
    job = block_job("dtw", measure_block, blocks, gather, segments=segments, method=method)
    return job.with_facts(pairs=len(a), sequences=int(used.sum()))


def block_job(
    name: str, measure: Callable[..., Any], blocks: list[Any], gather: Any, **shared: Any
) -> pipeline.Job:
    """Return the job that measures each block, and then gathers their results on the driver."""
    # Reading holds the GIL, and h5py has one lock a process, so threads would queue for many items.
    reads_much = len(shared["segments"]) >= _MANY_ITEMS and shared["segments"].on_disk
    return pipeline.map(
        measure,
        blocks,
        shared=shared,
        cost=[block.cost for block in blocks],
        name=name,
        releases_gil=not (reads_much or callable(shared["method"].metric)),
    ).then(partial(_unless_failed, gather, name))


def check_frames(segments: Segments, items: np.ndarray, method: Method, allow_empty: bool) -> None:
    """Refuse empty items, and unfit frames among those in memory. Tasks check those on disk."""
    empty = items[segments.lengths[items] == 0]
    if len(empty) and not allow_empty:
        others = f", nor have {len(empty) - 1:,} others" if len(empty) > 1 else ""
        advice = "" if segments.times is None else "Check the times and the frame rate. "
        raise InputError(
            f"The {segments.describe(empty[0])} has no frames{others}. {advice}"
            "To take it as infinitely far from the rest, use allow_empty=True or --allow-empty."
        )
    for item, frames in segments.in_memory(items):
        if problem := method.problem_with(frames):
            raise InputError(f"The {segments.describe(item)} {problem}.")
    if method.metric == "angular" and method.dim == 1 and len(empty) < len(items):
        raise InputError(
            "The frames are single numbers, whose angle tells only their signs apart. Choose the "
            'metric "euclidean" for measurements, or "discrete" for units.'
        )


def _unless_failed(gather: Callable[[list[Any]], Any], name: str, parts: list[Any]) -> Any:
    if failures := [part for part in parts if isinstance(part, pipeline.Failure)]:
        lead = f"{len(failures)} of {len(parts)} blocks failed, and the rest are done. "
        raise item_error(f"Block {failures[0].index} of {name!r}", failures, lead)
    return gather(parts)


def _as_segments(sequences: Any) -> Segments:
    if isinstance(sequences, Segments):
        return sequences
    if isinstance(sequences, Mapping):
        names, values = list(sequences), list(sequences.values())
    elif isinstance(sequences, Iterable) and not isinstance(sequences, str):
        if hasattr(sequences, "columns"):
            raise InputError("sequences is a table. For a sequence a row, pass its to_numpy().")
        values = list(sequences)
        names = list(range(len(values)))
    else:
        from shoal.tasks.distances.io.features import Features

        if not isinstance(sequences, Features | str | os.PathLike):
            raise InputError(f"sequences must be a list of arrays, not {type(sequences).__name__}.")
        return (sequences if isinstance(sequences, Features) else Features(sequences))._whole()
    return Segments.whole(list(map(checked_array, values, names)), names)


def _checked_pairs(pairs: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
    try:
        listed = pairs if hasattr(pairs, "ndim") and pairs.ndim == 2 else list(pairs)
        array = np.asarray(listed) if len(listed) else np.empty((0, 2), int)
    except (TypeError, ValueError):
        raise InputError(
            "pairs must be an (n, 2) array, or a list of two positions each."
        ) from None
    if array.ndim != 2 or array.shape[1] != 2 or array.dtype.kind not in "iu":
        raise InputError(
            f"pairs must be (n, 2) whole numbers, the positions of sequences, not {array.dtype} "
            f"of the shape {array.shape}."
        )
    if len(array) and (array.min() < 0 or array.max() >= count):
        row = int(((array < 0) | (array >= count)).any(axis=1).argmax())
        raise InputError(
            f"Row {row} of pairs is {array[row].tolist()}, and there are {count} sequences."
        )
    return array[:, 0], array[:, 1]


def _check_traces(rows: np.ndarray, columns: np.ndarray, band: int) -> None:
    cells = np.minimum(rows, np.abs(rows - columns) + 2 * band + 1) * columns.astype(float)
    if cells.max(initial=0) > _MOST_TRACED_CELLS:
        row = cells.argmax()
        raise InputError(
            f"Row {row} of pairs has {rows[row]:,} and {columns[row]:,} frames, so its path would "
            f"be traced through {cells[row]:,.0f} cells, and the limit is {_MOST_TRACED_CELLS:,}. "
            "Give a band, or cut the sequences."
        )


def _alignments(parts: list[list[Alignment]], order: np.ndarray) -> list[Alignment]:
    found = list(chain.from_iterable(parts))
    return [found[position] for position in np.argsort(order).tolist()]


class _Tile(NamedTuple):
    """Two sets of items, each against the other. The pairs are listed only in the task."""

    rows: np.ndarray
    columns: np.ndarray
    cost: float

    @property
    def mirrored(self) -> bool:
        return bool(self.rows[0] != self.columns[0])

    def __repr__(self) -> str:
        return f"{len(self.rows)} by {len(self.columns)} items"


def _all_pairs(segments: Segments, method: Method) -> pipeline.Job:
    lengths, step = segments.lengths, PANEL if method.in_lanes else 1
    order = np.argsort(lengths, kind="stable")
    # A tile costs about the product of its sides' weights.
    weights = np.sqrt(method.seconds(lengths[order], lengths[order]))
    side = math.sqrt(budget_for(weights.sum() ** 2 / 2))
    totals, sets, begin = np.concatenate([[0], weights.cumsum()]), [], 0
    while begin < len(order):
        count = int(totals.searchsorted(totals[begin] + side)) - begin
        end = min(begin + min(max(count // step, 1) * step, _MOST_TILE_ITEMS), len(order))
        sets.append((order[begin:end], totals[end] - totals[begin]))
        begin = end
    tiles = [
        _Tile(rows, columns, one * other / (2 if rows is columns else 1))
        for (rows, one), (columns, other) in combinations_with_replacement(sets, 2)
    ]
    gather = partial(_matrix, tiles=tiles, labels=segments.labels)
    job = block_job("dtw", _measure_tile, tiles, gather, segments=segments, method=method)
    return job.with_facts(pairs=len(order) ** 2, sequences=len(order))


def _measure_tile(tile: _Tile, segments: Segments, method: Method) -> np.ndarray:
    a, x = np.repeat(tile.rows, len(tile.columns)), np.tile(tile.columns, len(tile.rows))
    if tile.mirrored:
        a, x = np.concatenate([a, x]), np.concatenate([x, a])
    return measure_pairs(a, x, segments, method).reshape(-1, len(tile.rows), len(tile.columns))


def _matrix(parts: list[np.ndarray], tiles: list[_Tile], labels: Any) -> Any:
    import xarray as xr

    matrix = np.empty((len(labels), len(labels)))
    for tile, part in zip(tiles, parts, strict=True):
        matrix[np.ix_(tile.rows, tile.columns)] = part[0]
        if tile.mirrored:
            matrix[np.ix_(tile.columns, tile.rows)] = part[1].T
    index = exact.index(labels).to_numpy()
    return xr.DataArray(matrix, {"a": index, "x": index}, ("a", "x"), name="distance")
