"""Recordings' frames with their times, from which items are cut."""

from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from shoal._errors import InputError, real_number
from shoal.tasks.distances.io.arrays import Reader, Stored
from shoal.tasks.distances.io.catalog import Catalog, Recording
from shoal.tasks.distances.io.items import as_items
from shoal.tasks.distances.io.segments import Segments, checked_array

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

    Notes
    -----
    An h5features file must be dense, in format 1.0 or 1.1. A frame with a beginning and an end is
    at their middle. An ``.npz`` file has a recording for each array, unless it has just `features`
    and `time`, `times` or `labels`: then it is one recording with its own times, named as the file.
    In a folder, ``inner/s1.npy`` is "inner/s1", or just "s1". A name that occurs twice is refused.

    Nothing is unpickled, so PyTorch's ``.pt`` files are not read. An HDF5 dataset is refused if its
    values are in other files. A compressed or Fortran-ordered array is read whole by each task that
    needs part of it.
    """

    def __init__(
        self, source: Any, *, rate: float | None = None, times: Any = None, group: str | None = None
    ) -> None:
        if rate is not None and times is not None:
            raise InputError("Give either rate or times, not both.")
        self._rate = None if rate is None else real_number("rate", rate, 0, exclusive=True)
        self._catalog = Catalog(source, group)
        self._times = None if times is None else Catalog(times, None)
        if not self.names:
            raise InputError("The features hold no recording.")

    @property
    def names(self) -> list[str]:
        """The recordings' names."""
        return list(self._catalog.recordings)

    def __repr__(self) -> str:
        return f"<Features of {len(self.names):,} recordings>"

    def _whole(self) -> Segments:
        """Return each recording as one sequence."""
        arrays = [checked_array(own.frames, own.name) for own in self._catalog.recordings.values()]
        return Segments.whole(arrays, self.names)

    def cut(self, items: Any, *, drop_last: bool = False) -> Segments:
        """Return the frames with ``onset <= time <= offset`` of each item, without reading them.

        Parameters
        ----------
        items : path or DataFrame
            With the columns `file`, `onset` and `offset`.
        drop_last : bool
            Leave out each item's last frame, as Libri-Light's evaluation does.

        Returns
        -------
        sequence
            What `dtw` takes. It has a length, and indexing reads one item's frames.

        Notes
        -----
        Stored times are compared as they are, as in ABXpy, while a rate allows for rounding at an
        item's ends.
        """
        table = as_items(items)
        homes, names = pd.factorize(table["file"])
        recordings = self._found(list(names))
        times = table[["onset", "offset"]].to_numpy(np.float64)
        arrays = [checked_array(own.frames, own.name) for own in recordings]
        starts, stops = np.empty((2, len(table)), np.int64)
        by_home = np.split(np.argsort(homes, kind="stable"), np.cumsum(np.bincount(homes))[:-1])
        with Reader() as reader:
            for name, recording, array, rows in zip(
                names, recordings, arrays, by_home, strict=False
            ):
                if self._times and (own := self._times.find(name)):
                    recording = recording._replace(times=own.frames)
                first, end = self._frames_within(recording, array, times[rows], reader)
                starts[rows] = np.clip(first, 0, len(array))
                stops[rows] = np.clip(end - bool(drop_last), starts[rows], len(array))
        return Segments(arrays, list(names), homes, starts, stops - starts, times, table.index)

    def _found(self, names: list[str]) -> list[Recording]:
        found = [self._catalog.find(name) for name in names]
        missing = [name for name, own in zip(names, found, strict=True) if own is None]
        if not missing:
            return list(filter(None, found))
        more = f" and {len(missing) - 5:,} more" if len(missing) > 5 else ""
        alike = [name for name in self.names if _core(name) == _core(missing[0])]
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
