"""The output of a stage whose units each give any number of partitions, or of groups.

Those are numbered in order, and handed on as any stage's results are.
"""

from array import array
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from shoal._errors import InputError
from shoal.pipeline.driver.stage_input import lost_for_good
from shoal.pipeline.driver.stage_output import Arrival, StageOutput
from shoal.pipeline.plan.lineage import Lineage
from shoal.pipeline.plan.stored_units import BYTES_PER_UNIT, Column, Origin, StoredPiece
from shoal.pipeline.store.segments import Damaged, Receipt
from shoal.pipeline.worker.output import Stored


class ExpandedOutput(StageOutput):
    def __init__(self, *arguments: Any, are_items: bool) -> None:
        super().__init__(*arguments)
        #: For each unit so far, the position of the first that it gave, and then the next free one.
        self._starts = array("q", [0])
        #: Units that are ahead of an earlier one, each with its offset in its piece.
        self._early: dict[int, tuple[Arrival, int]] = {}
        self._early_bytes = 0
        #: What the driver has yet to open, which it does as its reader has room.
        self._unopened: deque[Arrival] = deque()
        #: By position, the readers that have lost a result. None is the driver.
        self._lost: dict[int, list[Column | None]] = {}
        before = self.lineage
        self.lineage = (
            Lineage()
            if are_items
            else before._replace(item_behind=lambda n: before.item_behind(self._unit_behind(n)))
        )._replace(estimate=lambda: self._estimate(before.estimate()))

    def _estimate(self, units: float | None) -> float | None:
        return units and units * self._starts[-1] / max(len(self._starts) - 1, 1)

    @property
    def is_flushed(self) -> bool:
        return not (self.arrived or self._unopened)

    def count(self, units: int | None) -> int | None:
        return self._starts[-1] if units == len(self._starts) - 1 else None

    def room(self, started: int, endless: bool) -> float:
        if self._unopened or self._early_bytes > self._limit:
            return 0
        given = self._starts[-1] + started - (len(self._starts) - 1)
        return super().room(given, endless)

    def opened(self, piece: StoredPiece, stored: Stored | None = None) -> Arrival:
        self._note_size_of(piece)
        return Arrival(piece, stored=stored)

    def deliver(self, arrival: Arrival) -> None:
        piece, starts = arrival.piece, self._starts
        for position, offset in zip(piece.positions, piece.offsets, strict=True):
            if position < len(starts) - 1:
                self._deliver_again(arrival, position, offset)
            else:
                self._early[position] = arrival, offset
                self._early_bytes += _held_for_each(piece)
        runs: list[tuple[Arrival, range, int]] = []
        while (position := len(starts) - 1) in self._early:
            arrival, offset = self._early.pop(position)
            self._early_bytes -= _held_for_each(arrival.piece)
            numbers, start = _numbers_of(arrival.piece, offset), starts[-1]
            starts.append(start + len(numbers))
            if runs and runs[-1][0] is arrival and runs[-1][1].stop == numbers.start:
                _, earlier, start = runs.pop()
                numbers = range(earlier.start, numbers.stop)
            runs.append((arrival, numbers, start))
        for each in (each for run in runs for each in self._sliced(*run)):
            for column in self.readers.columns:
                column.receive(each.piece, each.lease, each.piece.positions)
            self._unopened += [each] * self.readers.need_values

    def flush(self) -> bool:
        buffer, waiting = self.readers.buffer, len(self._unopened)
        while self._unopened and (not buffer or buffer.starved or buffer.room(0, False) > 0):
            piece = (
                _leased := self._unopened.popleft()
            ).piece  # Its segment lasts while this does.
            try:
                self._give(piece, piece.positions, self._values_of(piece))
            except Damaged as error:
                self.make_again(piece, piece.positions, error, None)
        return len(self._unopened) < waiting

    def make_again(
        self, piece: StoredPiece, positions: Sequence[int], error: Damaged, column: Column | None
    ) -> None:
        if piece.origin is None:
            raise lost_for_good(error)
        for position in positions:
            self._lost.setdefault(position, []).append(column)
        whole, units = piece.origin.inputs, sorted(set(map(self._unit_behind, positions)))
        whole.origin.stage.make_again(whole, units, error, column)

    def _unit_behind(self, position: int) -> int:
        return bisect_right(self._starts, position) - 1

    def _deliver_again(self, arrival: Arrival, unit: int, offset: int) -> None:
        self.wanted_again.pop(unit, None)
        numbers, (start, stop) = _numbers_of(arrival.piece, offset), self._starts[unit : unit + 2]
        if len(numbers) != stop - start:
            raise InputError(
                f"The records of item {unit} were lost, and were not the same when they were made "
                "again. Run the job again."
            )
        for piece, lease, *_ in self._sliced(arrival, numbers, start):
            for position, own in zip(piece.positions, piece.offsets, strict=True):
                alone = range(position, position + 1)
                for column in self._lost.pop(position, ()):
                    if column:
                        column.receive(piece, lease, alone)
                    else:
                        one = replace(piece, positions=alone, offsets=range(own, own + 1))
                        self._unopened.appendleft(Arrival(one, lease))

    def _sliced(self, arrival: Arrival, numbers: range, start: int) -> Iterator[Arrival]:
        whole, slices = arrival.piece, arrival.piece.slices
        if slices is None:  # A failure, which keeps one place.
            yield Arrival(replace(whole, positions=range(start, start + 1)))
            return
        assert isinstance(whole.content, Receipt)
        for number, offsets in slices.runs(numbers):
            receipt, count = slices.receipt(number, whole.content), len(slices.values_in(number))
            share = len(offsets) / slices.ends[-1]
            piece = StoredPiece(
                range(start, start := start + len(offsets)),
                receipt,
                offsets,
                receipt.size * len(offsets) // count,
                slices.digests.get(number),
                origin=whole.origin and Origin(self, whole, int(share * whole.held_bytes)),
                label=slices.labels.get(number),
            )
            yield Arrival(piece, arrival.lease)


def _numbers_of(piece: StoredPiece, offset: int) -> range:
    return range(1) if piece.slices is None else piece.slices.units[offset]


def _held_for_each(piece: StoredPiece) -> int:
    return piece.held_bytes // len(piece.positions) + BYTES_PER_UNIT
