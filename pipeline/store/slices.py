"""A receipt whose bytes are several pickles, each of which can be read on its own."""

from array import array
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from shoal._errors import InputError, reason_of
from shoal.pipeline.serialize.pickles import Pickled
from shoal.pipeline.serialize.shared_memory import ALIGNMENT, framed
from shoal.pipeline.store import values
from shoal.pipeline.store.items import Excerpt, picked
from shoal.pipeline.store.segments import Receipt, SegmentWriter, Store


class StoreError(InputError):
    """The store cannot be written, which is no unit's fault."""


def _numbers() -> "array[int]":
    return array("q")


@dataclass
class Slices:
    """Where they are in their receipt's bytes. Each is a sequence of values."""

    offsets: "array[int]" = field(default_factory=_numbers)
    sizes: "array[int]" = field(default_factory=_numbers)
    checksums: "array[int]" = field(default_factory=_numbers)
    #: How many values there are up to the end of each.
    ends: "array[int]" = field(default_factory=_numbers)
    #: By slice, the digests of its values, and a description of one that is too large to show.
    digests: dict[int, bytes] = field(default_factory=dict)
    labels: dict[int, str] = field(default_factory=dict)
    #: For each of the receipt's units, the numbers of the values that it gave.
    units: list[range] = field(default_factory=list)
    #: For buckets, their size in memory, and the largest group.
    nbytes: int = 0
    largest: Any = None

    def __len__(self) -> int:
        return len(self.offsets)

    def receipt(self, number: int, whole: Receipt) -> Receipt:
        offset, size = self.offsets[number], self.sizes[number]
        content = whole.content and whole.content[offset : offset + size]
        place = whole.offset + offset
        return whole._replace(
            size=size, checksum=self.checksums[number], content=content, offset=place
        )

    def values_in(self, number: int) -> range:
        return range(self.ends[number - 1] if number else 0, self.ends[number])

    def runs(self, numbers: range) -> Iterator[tuple[int, range]]:
        """Yield the slices that have these values, each with their offsets in it."""
        while numbers:
            own = self.values_in(number := bisect_right(self.ends, numbers.start))
            taken = numbers[: own.stop - numbers.start]
            yield number, range(taken.start - own.start, taken.stop - own.start)
            numbers = numbers[len(taken) :]

    def excerpts(self, unit: int, whole: Receipt) -> list[Excerpt]:
        return [Excerpt(self.receipt(n, whole), own) for n, own in self.runs(self.units[unit])]

    def load(self, whole: Receipt) -> list[list[Any]]:
        """Return the values that each unit gave, or raise `Damaged`."""
        loaded = [values.load(self.receipt(number, whole)) for number in range(len(self))]
        runs = map(self.runs, self.units)
        return [[x for n, offsets in own for x in picked(loaded[n], offsets)] for own in runs]


class SliceWriter:
    """Slices go to the segment, one after another, once they have `least_bytes` together."""

    def __init__(self, segment: SegmentWriter | None, store: Store, least_bytes: int) -> None:
        self.slices = Slices()
        self._segment, self._store, self._least_bytes = segment, store, least_bytes
        self._waiting: list[bytes] = []
        self._whole: Receipt | None = None
        self._code: set[tuple[str, str]] = set()
        self.nbytes = 0

    @property
    def count(self) -> int:
        return self.slices.ends[-1] if self.slices.ends else 0

    def add(self, pickled: Pickled, code: tuple[tuple[str, str], ...], count: int) -> None:
        slices, is_large = self.slices, self.nbytes + pickled.nbytes >= self._least_bytes
        if self._segment and is_large:
            own = self._append(self._segment, pickled)
        else:
            own = Receipt.of(pickled)
            assert own.content is not None
            self._waiting += [own.content, bytes(-own.size % ALIGNMENT)]
        slices.ends.append(self.count + count)
        slices.offsets.append(self.nbytes)
        slices.sizes.append(own.size)
        slices.checksums.append(own.checksum)
        self.nbytes += own.size + -own.size % ALIGNMENT
        self._code.update(code)

    def receipt(self) -> Receipt:
        """Its checksum only names it, since each slice has its own."""
        whole = self._whole or Receipt(0, 0, b"".join(self._waiting))
        checksum = hash(tuple(self.slices.checksums)) % (1 << 32)
        return whole._replace(size=self.nbytes, checksum=checksum, code=tuple(sorted(self._code)))

    def _append(self, segment: SegmentWriter, pickled: Pickled) -> Receipt:
        try:
            self._whole = self._whole or segment.append(self._waiting)
            self._waiting = []
            return segment.append(framed(pickled))
        except OSError as error:
            raise StoreError(
                f"Cannot keep results in {self._store.url}: {reason_of(error).rstrip('.')}. "
                "Free some space there, or name another place with store=."
            ) from error
