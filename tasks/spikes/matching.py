"""Matching two sortings' spike trains: a task for each unit of the first."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from shoal import pipeline
from shoal._errors import InputError, real_number, whole_number
from shoal.pipeline import Job, exact
from shoal.tasks._jit import frozen
from shoal.tasks.spikes.kernels import count_matches

Sorting = Mapping[Any, Any] | Sequence[Mapping[Any, Any]]
#: A frame plus or minus a delta, both below this, fits in 64 bits.
_FAR = 1 << 62
_MOST_UNIT_PAIRS, _MOST_SPIKE_PAIRS = 10**8, 10**11


class _Trains(NamedTuple):
    units: list[Any]
    #: The frames of each segment and unit.
    segments: list[list[np.ndarray]]
    sizes: np.ndarray


def match(first: Sorting, second: Sorting, *, delta: int, min_agreement: float = 0.5) -> Job:
    """Count the spikes that each pair of units shares, and pair the units one to one.

    Parameters
    ----------
    first, second
        A dict from each unit to its frames, or a list of such dicts, one for each segment.
        To score a sorting, pass the ground truth first.
    delta
        The most frames by which two matching spikes differ.
    min_agreement
        Units that agree less are never paired.

    Returns
    -------
    Job
        Of an xarray.Dataset with `matches` and `agreement` (first, second), and for each unit of
        the first its `partner` or None, `precision`, `recall` and `accuracy`.

    Notes
    -----
    `matches` is the most one-to-one pairs of spikes, so no spike counts twice, even in a burst.
    Spikes never match across segments. `agreement` is that over the two units' spikes, with a
    matched pair counted once.

    Units are paired for the largest total agreement. `precision` is the matches over the partner's
    spikes, `recall` the matches over the unit's own, and `accuracy` the agreement. All three are 0
    without a partner.

    Examples
    --------
    >>> job = match({"a": [10, 50, 90]}, {7: [11, 52], 8: [300]}, delta=2)
    >>> job.compute(scheduler="sync").matches.values.tolist()
    [[2, 0]]
    """
    delta = whole_number("delta", delta)
    if delta >= _FAR:
        raise InputError(f"delta must be below 2**62, not {delta}.")
    if real_number("min_agreement", min_agreement, 0) > 1:
        raise InputError(f"min_agreement must be at most 1, not {min_agreement}.")
    ours, theirs = _checked(first, "first"), _checked(second, "second")
    if len(ours.segments) != len(theirs.segments):
        raise InputError(
            f"first has {len(ours.segments)} segments, and second {len(theirs.segments)}. "
            "Both must be sortings of one recording."
        )
    _check_size(ours, theirs, delta)
    merged = pipeline.map(_merge, theirs.segments, name="spikes_merge", releases_gil=True)
    counts = pipeline.map(
        _count,
        [list(trains) for trains in zip(*ours.segments, strict=True)],
        shared={"merged": merged, "unit_count": len(theirs.units), "delta": delta},
        cost=ours.sizes + 1,
        name="spikes_match",
        releases_gil=True,
    )
    return counts.then(partial(_pair, ours, theirs, min_agreement))


def _checked(sorting: Any, role: str) -> _Trains:
    segments = [sorting] if isinstance(sorting, Mapping) else sorting
    if not isinstance(segments, list | tuple) or not all(isinstance(x, Mapping) for x in segments):
        raise InputError(f"{role} must be a dict from units to frames, or a list of such dicts.")
    units = list(dict.fromkeys(unit for segment in segments for unit in segment))
    trains = [
        [_frames(segment.get(unit, ()), f"Unit {unit!r} of {role}") for unit in units]
        for segment in segments
    ]
    sizes = np.array([sum(map(len, own)) for own in zip(*trains, strict=True)], np.int64)
    return _Trains(units, trains, sizes)


def _frames(values: Any, owner: str) -> np.ndarray:
    values = exact.unmasked(values, owner)
    try:
        frames = exact.array(values)
    except ValueError:  # Lists of unequal lengths.
        frames = np.asarray(None)
    if frames.ndim != 1 or frames.dtype.kind not in "iuf":
        raise InputError(f"{owner} must have a one-dimensional array of frames.")
    if frames.dtype.kind == "f" and (frames != np.floor(frames)).any():
        raise InputError(f"{owner} has frames that are not whole. Turn seconds into frames first.")
    if len(frames) and max(-frames.min().item(), frames.max().item()) >= _FAR:
        raise InputError(f"{owner} has a frame beyond 2**62.")
    return frames.astype(np.int64, copy=False)  # Differences of unsigned frames would wrap.


def _check_size(first: _Trains, second: _Trains, delta: int) -> None:
    if len(first.units) * len(second.units) > _MOST_UNIT_PAIRS:
        raise InputError(
            f"{len(first.units):,} units against {len(second.units):,} are over the limit of "
            f"{_MOST_UNIT_PAIRS:,} pairs. A sorting is a dict from each unit to all its frames."
        )
    near = 0.0
    for ours, theirs in zip(first.segments, second.segments, strict=True):
        ends = [int(end) for x in (*ours, *theirs) if len(x) for end in (x.min(), x.max())]
        share = min((2 * delta + 1) / (max(ends, default=0) - min(ends, default=0) + 1), 1)
        near += sum(map(len, ours)) * sum(map(len, theirs)) * share
    if near > _MOST_SPIKE_PAIRS:
        raise InputError(
            f"With delta={delta:,}, about {near:.0e} pairs of spikes could match, over the limit "
            f"of {_MOST_SPIKE_PAIRS:.0e}. Give delta in frames: it is usually under a millisecond."
        )


def _merge(trains: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return a segment's frames in time order, and their units."""
    frames = np.concatenate([np.zeros(0, np.int64), *trains])
    units = np.repeat(np.arange(len(trains), dtype=np.int32), [len(train) for train in trains])
    order = np.argsort(frames, kind="stable")
    return frames[order], units[order]


def _count(trains: list[np.ndarray], merged: list[Any], unit_count: int, delta: int) -> np.ndarray:
    counts = np.zeros(unit_count, np.int64)
    for train, (frames, units) in zip(map(np.sort, trains), merged, strict=True):
        firsts = frames.searchsorted(train - delta)
        counts += count_matches(firsts, train + delta, frozen(frames), frozen(units), unit_count)
        pipeline.count(spikes=len(train))
    return counts


def _pair(first: _Trains, second: _Trains, least: float, counts: list[np.ndarray]) -> Any:
    # Here, so that the workers need not load them.
    import xarray as xr
    from scipy.optimize import linear_sum_assignment

    ours, theirs = (exact.index(x.units).to_numpy() for x in (first, second))
    matches = np.array(counts, np.int64).reshape(len(first.units), len(second.units))
    agreement = matches / (first.sizes[:, None] + second.sizes - matches).clip(1)
    eligible = np.where(agreement >= least, agreement, 0)
    rows, columns = linear_sum_assignment(eligible, maximize=True)
    paired = eligible[rows, columns] > 0
    rows, columns = rows[paired], columns[paired]
    partner = np.full(len(matches), None, object)
    partner[rows] = theirs[columns]
    precision, recall, accuracy = np.zeros((3, len(matches)))
    precision[rows] = matches[rows, columns] / second.sizes[columns]
    recall[rows] = matches[rows, columns] / first.sizes[rows]
    accuracy[rows] = agreement[rows, columns]
    both = ("first", "second")
    return xr.Dataset(
        {
            "matches": (both, matches),
            "agreement": (both, agreement),
            "partner": xr.Variable("first", partner, fastpath=True),  # Keeps None as it is.
            "precision": ("first", precision),
            "recall": ("first", recall),
            "accuracy": ("first", accuracy),
        },
        {"first": ours, "second": theirs},
    )
