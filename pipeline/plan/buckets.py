"""The units of a `group_by`'s second stage, each of which is a bucket of all the first's parts."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from shoal.pipeline.errors import Failure
from shoal.pipeline.plan.stored_units import Column, StoredPiece, StoredUnits, as_range
from shoal.pipeline.store.items import Excerpt, StoredItems
from shoal.pipeline.store.segments import Receipt
from shoal.pipeline.store.slices import Slices
from shoal.pipeline.worker.hash_ranges import buckets_with, hashes_in
from shoal.pipeline.worker.shuffle import Shuffle, Transposition


class ScatteredColumn(Column):
    """It holds parts, and nothing for each unit, since it must hold them all."""

    def __init__(self) -> None:
        super().__init__(None, is_gathered=True)
        #: Each with what keeps its segment in being.
        self.parts: dict[StoredPiece, Any] = {}
        self._units = 0

    @property
    def is_complete(self) -> bool:
        return self._units == self.length

    @property
    def has_news(self) -> bool:
        return self.length is not None

    def receive(self, piece: StoredPiece, lease: Any, positions: Sequence[int]) -> None:
        if piece not in self.parts:
            self.parts[piece] = lease
            self._units += len(piece.positions)

    def release(self, positions: Sequence[int]) -> None:
        for piece in [piece for piece in self.parts if piece.positions[0] == positions[0]]:
            del self.parts[piece]
            self._units -= len(piece.positions)


class Buckets(StoredUnits):
    def __init__(self, column: ScatteredColumn, shuffle: Shuffle) -> None:
        super().__init__([column], list)
        self._column, self._shuffle = column, shuffle
        self._count: int | None = None
        #: The parts, when they were last all there.
        self._parts: list[StoredPiece] = []
        self._due: set[int] = set()
        self._done: set[int] = set()

    @property
    def length(self) -> int | None:  # type: ignore[override]
        return self._count

    expected = length

    def arrivals(self) -> Iterator[Sequence[int]]:
        if not self._column.is_complete or not (self._due or self._count is None):
            return
        self._parts = sorted(self._column.parts, key=lambda piece: piece.positions[0])
        if self._count is None:
            slices = [x for _, x in self._sliced()]
            wanted = self._shuffle.bucket_count(sum(x.nbytes for x in slices))
            is_exact = isinstance(self._shuffle, Transposition)
            self._count = wanted if is_exact else min(wanted, max(map(len, slices), default=1))
            self._due = set(range(self._count))
        due, self._due = sorted(self._due), set()
        yield as_range(due)

    def chunk(self, positions: Sequence[int]) -> StoredItems:
        buckets = [bucket_of(self._sliced(), self._hashes(n), self._shuffle) for n in positions]
        return buckets[0]._replace(columns=[bucket.columns[0] for bucket in buckets])

    def item(self, position: int) -> Any:
        """Describe a bucket by its largest group."""
        if isinstance(self._shuffle, Transposition):
            return f"the pieces at place {position:,}"
        hashes, sizes = self._hashes(position), Counter[str]()
        for _, slices in self._sliced():
            if slices.largest.hash in hashes:
                sizes[slices.largest.key] += slices.largest.records
        for key, records in sizes.most_common(1):
            return f"the group {key}, of at least {records:,} values, and those in its bucket"
        return f"the groups in bucket {position:,}"

    label = culprit = item

    def source_of(self, position: int) -> Any:
        return None

    def failures(self, positions: Sequence[int]) -> dict[int, Failure]:
        return {}

    def release(self, positions: Sequence[int]) -> None:
        self._done.update(positions)
        if len(self._done) == self._count:
            self._column.parts = dict.fromkeys(self._column.parts)

    def snapshot(self, positions: Sequence[int]) -> tuple[Any, int]:
        return [], 0

    def restore(self, positions: Sequence[int], snapshot: Any) -> None:
        self._done.difference_update(positions)

    def damaged(
        self, positions: Sequence[int], checksums: frozenset[int]
    ) -> tuple[set[int], list[tuple[Column, StoredPiece, Sequence[int]]]]:
        self._due.update(positions)
        return set(positions), [
            (self._column, piece, piece.positions)
            for piece in self._parts
            if piece in self._column.parts
            and piece.slices
            and not checksums.isdisjoint(piece.slices.checksums)
        ]

    def _hashes(self, position: int) -> range:
        assert self._count
        return hashes_in(position, self._count)

    def _sliced(self) -> list[tuple[Any, Slices]]:
        return [(piece.content, piece.slices) for piece in self._parts if piece.slices]


def bucket_of(
    parts: Iterable[tuple[Receipt, Slices]], hashes: range, shuffle: Shuffle
) -> StoredItems:
    """Return the one item that has these hashes' values, from parts that are in order."""
    excerpts: list[Any] = []
    for whole, slices in parts:
        for number in buckets_with(hashes, len(slices)):
            own = hashes_in(number, len(slices))
            is_within = hashes.start <= own.start and own.stop <= hashes.stop
            excerpts.append(Excerpt(slices.receipt(number, whole), () if is_within else hashes))
    return StoredItems([excerpts], select=shuffle.select)
