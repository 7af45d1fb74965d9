"""Recordings' frames with their times, from which items are cut."""

from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from shoal.cluster.errors import InputError, real_number
from shoal.tasks.distances.catalog import Recording, list_recordings
from shoal.tasks.distances.items import as_items
from shoal.tasks.distances.segments import Segments, checked_array
from shoal.tasks.distances.stored import Reader, Stored

# In frames. 0.07 * 50 is not 3.5 in binary, and yet the frame at 0.07 s belongs to the item.
_ROUNDING = 1e-6


class Features:
    """The frames of some recordings. Only the files' headers are read here.

    Parameters
    ----------
    source
        An h5features file, an ``.npz`` file, a folder of ``.npy`` files, a dict of arrays, or a
        list of those. A recording is a (frames, dimensions) array, or (frames,) for units.
    rate : float, optional
        Frames a second, for recordings without times. Frame `i` is at ``(i + 0.5) / rate``.
    times : optional
        In place of `rate`, each recording's times in seconds, in any form that `source` may have.
    group : str, optional
        The group in h5features files. By default the only one, or else "features".
    """

    def __init__(
        self, source: Any, *, rate: float | None = None, times: Any = None, group: str | None = None
    ) -> None:
        if rate is not None and times is not None:
            raise InputError("Give either rate or times, not both.")
        self._rate = None if rate is None else real_number("rate", rate, 0, exclusive=True)
        self._recordings = _by_name(source, group)
        if not self._recordings:
            raise InputError("The features hold no recording.")
        for name, own in ({} if times is None else _by_name(times, None)).items():
            if name in self._recordings:
                self._recordings[name] = self._recordings[name]._replace(times=own.frames)

    @property
    def names(self) -> list[str]:
        """The recordings' names."""
        return list(self._recordings)

    def __repr__(self) -> str:
        return f"<Features of {len(self._recordings):,} recordings>"

    def whole(self) -> Segments:
        """Return each recording as one sequence."""
        arrays = [checked_array(each.frames, name) for name, each in self._recordings.items()]
        return Segments.whole(arrays, self.names)

    def cut(self, items: Any, *, drop_last: bool = False) -> Segments:
        """Return the frames with ``onset <= time <= offset`` of each item, without reading them.

        Parameters
        ----------
        items : path or DataFrame
            With the columns `file`, `onset` and `offset`.
        drop_last : bool
            Leave out each item's last frame, as Libri-Light's evaluation does.
        """
        table = as_items(items)
        homes, names = pd.factorize(table["file"])
        self._check_present(list(names))
        times = table[["onset", "offset"]].to_numpy(np.float64)
        arrays = [checked_array(self._recordings[name].frames, name) for name in names]
        starts, stops = np.empty((2, len(table)), np.int64)
        by_home = np.split(np.argsort(homes, kind="stable"), np.cumsum(np.bincount(homes))[:-1])
        with Reader() as reader:
            for name, array, rows in zip(names, arrays, by_home, strict=False):
                first, end = self._frames_within(self._recordings[name], array, times[rows], reader)
                starts[rows] = np.clip(first, 0, len(array))
                stops[rows] = np.clip(end - bool(drop_last), starts[rows], len(array))
        return Segments(arrays, list(names), homes, starts, stops - starts, times, table.index)

    def _check_present(self, names: list[str]) -> None:
        missing = [name for name in names if name not in self._recordings]
        if not missing:
            return
        more = f" and {len(missing) - 5:,} more" if len(missing) > 5 else ""
        alike = [name for name in self._recordings if _core(name) == _core(missing[0])]
        raise InputError(
            f"The items name files that the features lack: {', '.join(map(repr, missing[:5]))}"
            f"{more}. The features have names such as {(alike or self.names)[0]!r}."
        )

    def _frames_within(
        self, recording: Recording, frames: Stored | np.ndarray, spans: np.ndarray, reader: Reader
    ) -> tuple[np.ndarray, np.ndarray]:
        if recording.times is not None:
            times = _checked_times(recording, len(frames), reader)
            spans = spans.astype(times.dtype)  # So that 0.1 in 32 bits is still at an onset of 0.1.
            return times.searchsorted(spans[:, 0]), times.searchsorted(spans[:, 1], side="right")
        if self._rate is None:
            raise InputError(
                f"The frames of {recording.name!r} in {recording.source} have no times. Give "
                "their rate, in frames a second, or their times."
            )
        positions = spans * self._rate - 0.5
        return np.ceil(positions[:, 0] - _ROUNDING), np.floor(positions[:, 1] + _ROUNDING) + 1


def _by_name(source: Any, group: str | None) -> dict[str, Recording]:
    recordings: dict[str, Recording] = {}
    for recording in list_recordings(source, group):
        if (first := recordings.setdefault(recording.name, recording)) is not recording:
            raise InputError(
                f"The file {recording.name!r} has features in both {first.source} and "
                f"{recording.source}. Leave one out."
            )
    return recordings


def _checked_times(recording: Recording, frames: int, reader: Reader) -> np.ndarray:
    """Return a time for each frame: the middle, if it has a beginning and an end."""
    times = reader.whole(checked_array(recording.times, f"times of {recording.name}"))
    if times.shape not in ((frames,), (frames, 1), (frames, 2)):
        raise InputError(
            f"{recording.name!r} has {frames} frames, and times of the shape {times.shape}."
        )
    times = times.mean(axis=1) if times.ndim == 2 else times
    if not (np.isfinite(times).all() and (times[1:] >= times[:-1]).all()):
        raise InputError(f"The times of {recording.name!r} are not finite and in rising order.")
    return times if times.dtype.kind == "f" else times.astype(np.float64)


def _core(name: str) -> str:
    return PurePosixPath(name).stem.lstrip("0").casefold()
