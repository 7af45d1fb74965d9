"""Events in continuous time and counts in bins, checked and brought into one form."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from shoal._errors import InputError, real_number
from shoal.pipeline import exact
from shoal.pipeline.io.tables import merge_lookalikes
from shoal.tasks.hawkes.columns import History
from shoal.tasks.hawkes.limits import check_links, check_processes
from shoal.tasks.hawkes.model import Basis, LogisticNormal, numbers


class Events(NamedTuple):
    """One recording in continuous time.

    Parameters
    ----------
    times
        When each event was, from 0 to `duration`, in any order.
    processes
        Whose it was: positions or names. Names are put in sorted order, or in a Categorical's own.
    duration
        The length of the recording.

    Notes
    -----
    A Categorical can also name a process without events. Its categories must be the same in every
    recording.
    """

    times: Any
    processes: Any
    duration: float


def history_of(data: Any, impulse: Any, size: int | None) -> tuple[History, pd.Index]:
    """Return one or several recordings as a `History`, and the names of their processes."""
    if isinstance(impulse, Basis):
        parts, names, bins = _from_counts(data)
        duration = bins * real_number("dt", impulse.dt, 0, exclusive=True)
    else:
        parts, names, duration = _from_events(data, size)
    if size is not None and size != len(names):
        raise InputError(f"The network has {size} processes, and the data has {len(names)}.")
    check_processes(len(names))
    times, senders, counts = (
        np.concatenate(column, dtype=dtype)
        for column, dtype in zip(zip(*parts, strict=True), (float, np.int32, float), strict=True)
    )
    beginnings = np.cumsum([0, *(len(part[0]) for part in parts[:-1])])
    if isinstance(impulse, LogisticNormal):
        reach = real_number("max_lag", impulse.max_lag, 0, exclusive=True)
        check_links(times, senders, beginnings[1:], reach)
    totals = np.bincount(senders, counts, len(names)).astype(float)
    order = np.argsort(senders.astype(np.min_scalar_type(len(names))), kind="stable")
    bounds = np.append(0, np.bincount(senders, minlength=len(names)).cumsum())
    return History(times, senders, counts, beginnings, totals, duration, order, bounds), names


def _from_counts(data: Any) -> tuple[list[Any], pd.Index, int]:
    several = isinstance(data, list) and data and all(getattr(x, "ndim", 0) == 2 for x in data)
    parts, names, bins = [], None, 0
    for table in data if several else [data]:
        if isinstance(table, Events):
            raise InputError("A Basis is for counts in bins. For Events, use a LogisticNormal.")
        counts = numbers("counts", table, "whole and at least 0")
        if counts.ndim != 2:
            raise InputError(f"counts must be (bins, processes), not of shape {counts.shape}.")
        own = table.columns if isinstance(table, pd.DataFrame) else pd.RangeIndex(counts.shape[1])
        if names is not None and not own.equals(names):
            raise InputError("Every recording must have the same columns, in the same order.")
        cells = np.nonzero(counts)
        parts.append((*cells, counts[cells]))
        names, bins = own, bins + len(counts)
    return parts, names, bins


def _from_events(data: Any, size: int | None) -> tuple[list[Any], pd.Index, float]:
    recordings = data if isinstance(data, list) and data else [data]
    if not all(isinstance(recording, Events) for recording in recordings):
        raise InputError(
            "In continuous time, the data is hawkes.Events(times, processes, duration), or a list "
            "of them. For counts in bins, use a Basis."
        )
    if not all(_is_flat(recording.processes) for recording in recordings):
        raise InputError("processes must be a list, with one for each event.")
    owners = [_as_series(recording.processes) for recording in recordings]
    codes, names = _numbered(_joined(owners), size)
    parts, total = [], 0.0
    for recording, owner in zip(recordings, owners, strict=True):
        duration = real_number("duration", recording.duration, 0)
        if not _is_flat(recording.times):
            raise InputError("times must be a list, with one for each event.")
        if pd.Series(recording.times, copy=False).dtype.kind in "mM":
            raise InputError("times must be numbers, such as the days since the recording began.")
        times = numbers("times", recording.times, "at least 0")
        if times.shape != owner.shape:
            raise InputError(f"times has the shape {times.shape}, and processes {owner.shape}.")
        if (late := times > duration).any():
            row = np.argmax(late)
            raise InputError(f"times[{row}] is {times[row]}, after the duration of {duration}.")
        senders, codes = codes[: len(times)], codes[len(times) :]
        if (times[1:] < times[:-1]).any():
            order = np.argsort(times, kind="stable")
            times, senders = times[order], senders[order]
        parts.append((times, senders, np.ones(len(times))))
        total += duration
    return parts, names, total


def _is_flat(values: Any) -> bool:
    try:
        return np.ndim(values) == 1
    except ValueError:  # Lists of unequal lengths.
        return False


def _as_series(processes: Any) -> pd.Series:
    processes = exact.unmasked(processes, "processes")
    return exact.series(processes) if isinstance(processes, list | tuple) else pd.Series(processes)


def _joined(owners: list[pd.Series]) -> pd.Series:
    """Join the recordings' processes. Categories give their order, so they may not differ."""
    stated = [x.cat.categories for x in owners if isinstance(x.dtype, pd.CategoricalDtype)]
    joined = exact.concat(owners, objects=True, ignore_index=True)
    if not stated:
        return joined
    names = stated[0]
    if not all(map(names.equals, stated)) or not (joined.isin(names) | joined.isna()).all():
        raise InputError("Every recording's processes must have the same categories, in one order.")
    return pd.Series(pd.Categorical(joined, names))


def check_order(names: pd.Index, **given: Any) -> None:
    """Refuse values that have the processes' names in another order, as they go by position."""
    for role, values in given.items():
        for axis in values.axes if isinstance(values, pd.Series | pd.DataFrame) else ():
            if set(axis) == set(names) and list(axis) != list(names):
                raise InputError(
                    f"{role} is labelled {axis.tolist()}, and the data's processes are in the "
                    f"order {names.tolist()}. Reindex it."
                )


def _numbered(processes: pd.Series, size: int | None) -> tuple[np.ndarray, pd.Index]:
    if processes.isna().any():
        raise InputError(f"The process of event {np.argmax(processes.isna())} is missing.")
    if isinstance(processes.dtype, pd.CategoricalDtype):
        return processes.cat.codes.to_numpy(np.int64), processes.cat.categories
    if size is not None and (processes.dtype.kind in "iu" or processes.empty):
        codes = processes.to_numpy(np.int64)
        if processes.empty or (codes.min() >= 0 and codes.max() < size):
            return codes, pd.RangeIndex(size)  # Some processes may have no events.
    return pd.factorize(merge_lookalikes(processes)[0], sort=True)
