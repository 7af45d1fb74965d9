"""Where a stage's results go: to the checkpoint first, and then to whatever reads them."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

from dask.utils import parse_bytes

from shoal._config import setting
from shoal.pipeline.checkpoint.stage import StageCheckpoint
from shoal.pipeline.driver.context import RunContext
from shoal.pipeline.driver.result_buffer import ResultBuffer, lead_over
from shoal.pipeline.driver.stores import Lease
from shoal.pipeline.plan.lineage import Lineage
from shoal.pipeline.plan.results import Combiner, Piece
from shoal.pipeline.plan.stored_units import Column, Origin, StoredPiece, StoredUnits, as_range
from shoal.pipeline.plan.units import Units
from shoal.pipeline.store.items import picked
from shoal.pipeline.store.segments import Receipt
from shoal.pipeline.worker.output import Stored
from shoal.pipeline.worker.partitions import Partition, as_tuple
from shoal.pipeline.worker.parts import MOST_RESULT_BYTES

_LONGEST_UNSAVED_SECONDS = 0.25


@dataclass
class Readers:
    """All that wants a stage's results."""

    #: One for each later stage that takes them as they come.
    columns: list[Column] = field(default_factory=list)
    #: Whether a checkpoint must know them again as some stage's inputs.
    need_digests: bool = False
    #: Whether the driver wants them all together, or else for a loop over the run.
    want_whole: bool = False
    buffer: ResultBuffer | None = None

    @property
    def need_values(self) -> bool:
        return self.want_whole or self.buffer is not None


class Arrival(NamedTuple):
    """Results that have not been handed on yet."""

    piece: StoredPiece
    lease: Lease | None = None
    #: The values, if the driver wants them.
    values: list[Any] | None = None
    #: What the checkpoint is to save.
    stored: Stored | None = None


class StageOutput:
    def __init__(
        self,
        run: RunContext,
        readers: Readers,
        combiner: Combiner,
        checkpoint: StageCheckpoint | None,
        lineage: Lineage,
    ) -> None:
        self._run, self.readers, self._checkpoint = run, readers, checkpoint
        self._combiner: Any = combiner
        self.lineage = lineage
        self._limit = parse_bytes(setting("stream-buffer"))
        #: How many units' results fill a reader's buffer, and so the most for one chunk.
        self.most_units = math.inf
        self.arrived: list[Arrival] = []
        self._next_save = 0.0
        #: For each unit that is being made again, the only columns that still want it.
        self.wanted_again: dict[int, list[Column]] = {}

    @property
    def is_flushed(self) -> bool:
        return not self.arrived

    def count(self, units: int | None) -> int | None:
        """Return how many results so many units give, if that is known."""
        return units

    def flush(self) -> bool:
        """Give the driver's reader what has waited for room. Return whether there was any."""
        return False

    def room(self, started: int, endless: bool) -> float:
        """Return how many more units may start before the readers catch up."""
        buffer = self.readers.buffer
        room = buffer.room(started, endless) if buffer else math.inf
        for column in self.readers.columns:
            if column.is_live and column.waiting_bytes > self._limit:
                return 0
            if column.is_live and endless:
                room = min(room, lead_over(column.released) + column.busy - started)
        return room

    def opened(self, piece: StoredPiece, stored: Stored | None = None) -> Arrival:
        """Get the values if the driver wants them, or raise `Damaged`."""
        self._note_size_of(piece)
        return Arrival(
            piece, None, self._values_of(piece) if self.readers.need_values else None, stored
        )

    def _note_size_of(self, piece: StoredPiece) -> None:
        """This is before more chunks are cut, which delivery may not be."""
        if any(column.is_live for column in self.readers.columns):
            self.most_units = max(1, self._limit * len(piece.positions) // max(piece.nbytes, 1))

    def _values_of(self, piece: StoredPiece) -> list[Any]:
        if isinstance(piece.content, list):
            return piece.content
        return picked(self._run.stores.load(piece.content), piece.offsets)

    def is_due(self) -> bool:
        """Tell whether it is time to save what has arrived. Each save waits for the disk."""
        held = sum(x.piece.nbytes for x in self.arrived if x.values or x.piece.is_here)
        return time.monotonic() >= self._next_save or held > MOST_RESULT_BYTES

    def save(self) -> list[Arrival]:
        """Return what has arrived, once it is saved."""
        arrived, self.arrived = self.arrived, []
        if self._checkpoint and arrived:
            start = time.monotonic()
            rows = self._checkpoint.save(
                [(x.piece.positions, x.stored) for x in arrived if x.stored]
            )
            for arrival, row in zip(arrived, rows, strict=True):
                arrival.piece.row = row
            end = time.monotonic()  # A slow disk gets fewer and larger saves.
            self._next_save = end + min(100 * (end - start), _LONGEST_UNSAVED_SECONDS)
        return arrived

    def deliver(self, arrival: Arrival) -> None:
        piece, lease, values, _ = arrival
        positions, readers = piece.positions, self.readers
        if self.wanted_again and (again := [n for n in positions if n in self.wanted_again]):
            first_time = [n not in self.wanted_again for n in positions]
            for position in again:
                for column in self.wanted_again.pop(position):
                    column.receive(piece, lease, range(position, position + 1))
            positions = as_range(
                [n for n, is_new in zip(positions, first_time, strict=True) if is_new]
            )
            values = values and [x for x, is_new in zip(values, first_time, strict=True) if is_new]
        if not positions:
            return
        for column in readers.columns:
            column.receive(piece, lease, positions)
        if values is not None:
            self._give(piece, positions, values)

    def _give(self, piece: StoredPiece, positions: Sequence[int], values: list[Any]) -> None:
        if self._combiner.takes_records:
            values = list(map(self._with_failures, positions, values))
        buffer = self.readers.buffer
        take: Callable[[Piece], None] = buffer.put if buffer else self._combiner.add
        take(Piece(positions, values, piece.nbytes))

    def _with_failures(self, position: int, partition: Any) -> Any:
        """Put each failure that has not been dropped in its record's place."""
        if type(partition) is not Partition:
            return partition
        item, known = self.lineage.item_behind(position), self.lineage.failed_records
        failed = [
            (path, known[item, *path][0]) for path in partition.failed if (item, *path) in known
        ]
        if not failed:
            return partition._replace(item=item)
        pairs = zip(map(as_tuple, partition.paths), partition.records, strict=True)
        paths, records = zip(*sorted([*pairs, *failed], key=itemgetter(0)), strict=True)
        return Partition(list(records), paths, item=item)

    def keep_origin(self, piece: StoredPiece, stage: Any, source: Units) -> None:
        """Keep what it takes to make a piece again, unless that would fill the driver.

        It is a generator's items that are large. They are few while later stages keep up.
        """
        assert isinstance(piece.content, Receipt)
        origin = Origin(stage, *source.snapshot(piece.positions))
        small = max(1024 * len(piece.positions), piece.nbytes // 16)
        are_few = all(column.is_live for column in self.readers.columns)
        if origin.nbytes > small and not are_few and isinstance(source, StoredUnits):
            origin = origin.without_contents()
        if origin.nbytes <= small or are_few or self._run.backend.holds(piece.content.segment):
            piece.origin = origin

    def take_whole(self) -> Any:
        combiner, self._combiner = self._combiner, None
        return combiner.result()

    def end(self, units: int, error: BaseException | None) -> None:
        for column in self.readers.columns:
            column.length, column.error = self.count(units), error
