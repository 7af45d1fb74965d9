"""Sequences as runs of rows in arrays, which may be on disk."""

import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from shoal._errors import InputError
from shoal.pipeline import exact
from shoal.pipeline.exact.dtypes import common_dtype
from shoal.tasks.distances.io.arrays import Reader, Stored

# Items that lie this near each other are read together, up to this much at a time.
_GAP_BYTES, _READ_BYTES = 1 << 15, 1 << 22


@dataclass(frozen=True, eq=False, repr=False)
class Segments:
    """Items that were cut from features, and are read only when needed.

    It has a length, and `segments[n]` gives item `n` as a (frames, dimensions) array. The class and
    the rest of it are internal.
    """

    #: The arrays, and their names.
    arrays: Sequence[Stored | np.ndarray]
    names: Sequence[Any]
    #: For each item: its array, its first row there, and its number of frames.
    homes: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    #: Each item's onset and offset, unless the items are whole arrays.
    times: np.ndarray | None = None
    #: What a matrix calls the items.
    labels: Any = None

    @classmethod
    def whole(cls, arrays: Sequence[Stored | np.ndarray], names: Sequence[Any]) -> "Segments":
        lengths = np.array([len(array) for array in arrays], np.int64)
        starts = np.zeros_like(lengths)
        return cls(arrays, names, np.arange(len(arrays)), starts, lengths, labels=names)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, item: int) -> np.ndarray:
        return np.array(self.load(np.array([range(len(self))[operator.index(item)]]))[0])

    def __repr__(self) -> str:
        return f"<Segments: {len(self):,} items, {self.lengths.sum():,} frames>"

    @property
    def on_disk(self) -> bool:
        return any(isinstance(array, Stored) for array in self.arrays)

    def describe(self, item: int) -> str:
        name = self.names[self.homes[item]]
        if self.times is None:
            return f"sequence {name!r}"
        onset, offset = self.times[item].tolist()
        return f"item {item} (file {name!r}, {onset} to {offset} s)"

    def form(self) -> tuple[int, np.dtype]:
        """Return the frames' size and common type, refusing arrays that are not frames."""
        filled = [n for n, array in enumerate(self.arrays) if len(array)]
        dims = [frame_size(self.arrays[n]) for n in filled]
        dim = Counter(dims).most_common(1)[0][0] if dims else 1
        for n, own in zip(filled, dims, strict=True):
            if own != dim:
                raise InputError(
                    f"The frames of {self.names[n]!r} have {own} dimensions, and those of "
                    f"{self.names[filled[dims.index(dim)]]!r} have {dim}. Each array must be "
                    "(frames, dimensions): transpose those that are the other way round."
                )
        types = {self.arrays[n].dtype for n in filled} or {np.dtype(np.float32)}
        dtype, arrays = np.result_type(*types), [self.arrays[n] for n in filled]
        if len(types) > 1 and not self.on_disk:
            with suppress(exact.NoCommonType):  # Hashes on both sides of 2**63 are no floats.
                dtype = common_dtype(list(map(np.asarray, arrays)))
        return dim, dtype

    def in_memory(self, items: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Yield those of the items that can be looked at without reading a file."""
        for item, home, start, stop in self._places(items):
            if isinstance(array := self.arrays[home], np.ndarray) and stop > start:
                yield item, array[start:stop].reshape(stop - start, -1)

    def load(self, items: np.ndarray) -> list[np.ndarray]:
        """Return the items' frames, which must not be changed."""
        loaded, on_disk = {}, []
        for item, home, start, stop in self._places(items):
            if isinstance(array := self.arrays[home], np.ndarray):
                loaded[item] = (array if array.ndim == 2 else array[:, None])[start:stop]
            else:
                on_disk.append(item)
        with Reader() as reader:
            current = None
            for home, begin, end, members in self._reads(np.array(on_disk, np.int64)):
                if home != current:
                    current, rows = home, reader.rows_of(self.arrays[home])
                frames = rows(begin, end).reshape(end - begin, frame_size(self.arrays[home]))
                sparse = 2 * sum(stop - start for _, start, stop in members) < end - begin
                # A view would keep the gaps in memory, or all of a compressed array.
                copied = sparse or self._read_whole(home)
                for item, start, stop in members:
                    own = frames[start - begin : stop - begin]
                    loaded[item] = own.copy() if copied else own
        return [loaded[item] for item in items.tolist()]

    def _read_whole(self, home: int) -> bool:
        array = self.arrays[home]
        return isinstance(array, Stored) and not array.seekable

    def _places(self, items: np.ndarray) -> Iterator[tuple[int, int, int, int]]:
        starts = self.starts[items]
        columns = items, self.homes[items], starts, starts + self.lengths[items]
        return zip(*(column.tolist() for column in columns), strict=True)

    def _reads(self, items: np.ndarray) -> list[list[Any]]:
        """Group items into reads, as [array, first row, last row, items]."""
        reads: list[list[Any]] = []
        in_file_order = items[np.lexsort((self.starts[items], self.homes[items]))]
        for item, home, start, stop in self._places(in_file_order):
            if reads and reads[-1][0] == home:
                read, array = reads[-1], self.arrays[home]
                size = frame_size(array) * array.dtype.itemsize
                if (start - read[2]) * size <= _GAP_BYTES and (stop - read[1]) * size < _READ_BYTES:
                    read[2] = max(read[2], stop)
                    read[3].append((item, start, stop))
                    continue
            reads.append([home, start, stop, [(item, start, stop)]])
        return reads


def frame_size(array: Stored | np.ndarray) -> int:
    return array.shape[1] if len(array.shape) == 2 else 1


def checked_array(values: Any, name: Any) -> Stored | np.ndarray:
    """Return frames as an array of one or two dimensions, or refuse them."""
    values = exact.unmasked(values, f"The sequence {name!r}")
    try:
        array = values if isinstance(values, Stored) else exact.array(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"The sequence {name!r} is not an array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"The sequence {name!r} holds {array.dtype}, not real numbers.")
    if len(array.shape) not in (1, 2) or (array.shape[0] and not frame_size(array)):
        raise InputError(
            f"The sequence {name!r} has the shape {array.shape}. It must be (frames, dimensions), "
            "or (frames,) for single numbers or units."
        )
    return array
